// Wires and registers between pins whose names, shapes, clocks and resets differ from upn512's.
module harness (
    input  logic         line_clock, user_clock, nreset,
    // Two 128-bit ports in packed vectors, each joined to the other.
    input  logic [255:0] lanes_in,
    input  logic [ 31:0] flags_in,
    output logic [255:0] lanes_out,
    output logic [ 31:0] flags_out,
    input  logic         flip,
    // A stream, delayed by a cycle of user_clock.
    input  logic [ 63:0] src_payload,
    input  logic [  2:0] src_mty,
    input  logic         src_en, src_sop, src_eop,
    output logic [ 63:0] dst_payload,
    output logic [  2:0] dst_mty,
    output logic         dst_en, dst_sop, dst_eop,
    // One register behind AXI4-Lite.
    input  logic [  3:0] AWADDR, ARADDR,
    input  logic [ 31:0] WDATA,
    output logic [ 31:0] RDATA,
    input  logic         AWVALID, WVALID, BREADY, ARVALID, RREADY,
    output logic         AWREADY, WREADY, BVALID, ARREADY, RVALID
);
  always_ff @(posedge line_clock) begin
    lanes_out <= {lanes_in[127:0], lanes_in[255:128]} ^ (flip && flags_in[15:0] == 0 ? 256'b1 << 128 : '0);
    flags_out <= {flags_in[15:0], flags_in[31:16]};
  end

  always_ff @(posedge user_clock) begin
    {dst_payload, dst_mty, dst_sop, dst_eop} <= {src_payload, src_mty, src_sop, src_eop};
    dst_en <= nreset && src_en;
  end

  assign AWREADY = AWVALID && WVALID && !BVALID;
  assign WREADY  = AWREADY;
  assign ARREADY = !RVALID;
  always_ff @(posedge user_clock) begin
    BVALID <= nreset && (AWREADY || (BVALID && !BREADY));
    RVALID <= nreset && (RVALID ? !RREADY : ARVALID);
    if (AWREADY) RDATA <= WDATA;
  end
endmodule
