// Every RAM in the design is an instance of this module: one write port, one read port, one clock.
// To use SRAM macros, replace this file. A replacement must show a word on read_data one cycle after
// read_enable and hold it until the next read. It may return anything for a word never written, and
// for a read of the address that is written in the same cycle.
//
// Define UPN_RAM_COLLISIONS in simulation to make such a read return X (in Verilator, wrong bits).
module ram #(
  parameter WIDTH = 8,
  parameter DEPTH = 2
) (
  input  wire                     clk,
  input  wire                     write_enable,
  input  wire [$clog2(DEPTH)-1:0] write_address,
  input  wire [WIDTH-1:0]         write_data,
  input  wire                     read_enable,
  input  wire [$clog2(DEPTH)-1:0] read_address,
  output reg  [WIDTH-1:0]         read_data
);
  (* no_rw_check *) reg [WIDTH-1:0] words [0:DEPTH-1];

  always @(posedge clk) begin
    if (read_enable) read_data <= words[read_address];
    if (write_enable) words[write_address] <= write_data;
`ifdef UPN_RAM_COLLISIONS
    if (read_enable && write_enable && read_address == write_address)
`ifdef VERILATOR
      read_data <= ~write_data;
`else
      read_data <= {WIDTH{1'bx}};
`endif
`endif
  end
endmodule
