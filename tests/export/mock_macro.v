// A user's wrapper around a macro with a repair register and a self-test.
// Control bit 0 shifts the repair registers, bit 1 puts the failure count on the chain, and bit 2 prints.
module upn_ram #(
  parameter WIDTH = 8,
  parameter DEPTH = 2
) (
  input  wire                     clk,
  input  wire                     write_enable,
  input  wire [$clog2(DEPTH)-1:0] write_address,
  input  wire [WIDTH-1:0]         write_data,
  input  wire                     read_enable,
  input  wire [$clog2(DEPTH)-1:0] read_address,
  output reg  [WIDTH-1:0]         read_data,
  input  wire [7:0]               ram_test_control,
  input  wire [7:0]               ram_test_in,
  output wire [7:0]               ram_test_out
);
  reg [7:0] repair;
  wire fails = DEPTH == 2;
  assign ram_test_out = ram_test_control[1] ? ram_test_in + fails : repair;

  always @(posedge clk) begin
    if (ram_test_control[0]) repair <= ram_test_in;
    if (ram_test_control[2]) $display("%0d,%m,%0d,%0d", repair, WIDTH, DEPTH);
  end
endmodule

module tester;
  parameter RAMS = 1;
  reg clk = 0;
  reg [7:0] control, in;
  wire [7:0] out;
  integer n;
  upn_switch switch (.clk(clk), .rst(1'b1), .ram_test_control(control), .ram_test_in(in), .ram_test_out(out));

  task tick(input [7:0] mode, input [7:0] value);
    begin
      {control, in} = {mode, value};
      #1 clk = 1;
      #1 clk = 0;
    end
  endtask

  initial begin
    for (n = RAMS - 1; n >= 0; n = n - 1) tick(1, n);
    tick(4, 0);
    tick(2, 0);
    $display("failed %0d", out);
    tick(0, 0);
    repeat (RAMS) begin
      $display("out %0d", out);
      tick(1, 0);
    end
  end
endmodule
