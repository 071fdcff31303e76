// One direction of the repeater, with a latency of one cycle.
// The bytes of a frame past max_length, which includes the FCS, become error characters.
module jabber_guard (
    input  logic        aclk,
    input  logic        aresetn,
    input  logic [15:0] max_length,
    input  logic [63:0] in_d,
    input  logic [ 7:0] in_c,
    output logic [63:0] out_d,
    output logic [ 7:0] out_c,
    output logic [31:0] frames
);
  `include "xgmii.svh"
  localparam int PREAMBLE_BYTES = 7;

  logic in_frame;
  int   length;

  always_ff @(posedge aclk) begin : step
    logic now_in_frame, too_long;
    int now_length;
    now_in_frame = in_frame;
    now_length = length;
    out_d <= in_d;
    out_c <= in_c;
    for (int lane = 0; lane < 8; lane++) begin
      if (in_c[lane]) begin
        now_in_frame = in_d[8*lane+:8] == START;
        now_length   = -PREAMBLE_BYTES;
        if (now_in_frame) frames <= frames + 1;
      end else if (now_in_frame) begin
        now_length = now_length + 1;
`ifdef PLANTED_FAULT
        too_long = now_length >= int'(max_length);
`else
        too_long = now_length > int'(max_length);
`endif
        if (too_long) begin
          out_d[8*lane+:8] <= ERROR;
          out_c[lane] <= 1'b1;
        end
      end
    end
    in_frame <= now_in_frame;
    length   <= now_length;
    if (!aresetn) begin
      in_frame <= 1'b0;
      frames <= '0;
      out_d <= {8{IDLE}};
      out_c <= '1;
    end
  end
endmodule
