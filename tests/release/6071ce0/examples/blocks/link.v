// Two link blocks, back to back. One bit of the third frame is flipped, and all five still arrive, in order.
`timescale 1ns / 1ps
`include "upn_link.vh"

module example;
  localparam FRAMES = 5, BEATS = 16, CREDITS_A_FRAME = 1;

  reg clk = 0, rst = 1;
  integer cycle = 0, sent = 0, accepted = 0, beat = 0, stored, replays = 0, on_wire = 0;
  always #5 clk = ~clk;

  wire [63:0] a_txd, b_txd, tdata;
  wire [7:0] a_txc, b_txc;
  wire [`UPN_LINK_STATUS_WIDTH-1:0] status;
  wire [`UPN_LINK_EVENTS_WIDTH-1:0] events;
  wire [2:0] tuser;
  wire [1:0] room;
  wire tready, tvalid, tlast;

  // Each beat carries its own number. A frame starts only while there is room on its VC.
  wire offering = !rst && sent < FRAMES * BEATS && (sent % BEATS != 0 || status[`UPN_LINK_STATUS__READY] && room[0]);
  reg waiting = 0;
  upn_link a (
    .clk(clk), .rst(rst), .settings(`UPN_LINK_SETTINGS_FABRIC), .status(status), .events(events),
    .txd(a_txd), .txc(a_txc), .rxd(b_txd), .rxc(b_txc),
    .s_axis_tdata({32'd0, sent}), .s_axis_tkeep(8'hff), .s_axis_tvalid(offering || waiting), .s_axis_tready(tready),
    .s_axis_tlast(sent % BEATS == BEATS - 1), .s_axis_tuser(2'b00), .tx_room(room), .tx_giant(),
    .m_axis_tdata(), .m_axis_tkeep(), .m_axis_tvalid(), .m_axis_tlast(), .m_axis_tuser(),
    .credit_return_0(6'd0), .credit_return_1(6'd0), .ecc_inject(2'd0), .ecc_corrected(), .ecc_failed()
  );

  // The receiver returns a frame's credits as soon as it has ended, if it was charged.
  wire bad = tuser[1], charged = tuser[2];
  wire [5:0] credits = tvalid && tlast && charged ? CREDITS_A_FRAME : 0;
  wire [63:0] error = on_wire == 2 * BEATS + BEATS / 2 ? 1 : 0;
  upn_link b (
    .clk(clk), .rst(rst), .settings(`UPN_LINK_SETTINGS_FABRIC), .status(), .events(),
    .txd(b_txd), .txc(b_txc), .rxd(a_txd ^ error), .rxc(a_txc),
    .s_axis_tdata(64'd0), .s_axis_tkeep(8'h00), .s_axis_tvalid(1'b0), .s_axis_tready(),
    .s_axis_tlast(1'b0), .s_axis_tuser(2'b00), .tx_room(), .tx_giant(),
    .m_axis_tdata(tdata), .m_axis_tkeep(), .m_axis_tvalid(tvalid), .m_axis_tlast(tlast), .m_axis_tuser(tuser),
    .credit_return_0(credits), .credit_return_1(6'd0), .ecc_inject(2'd0), .ecc_corrected(), .ecc_failed()
  );

  reg intact = 1, wrong = 0;
  wire right_so_far = intact && tdata === accepted * BEATS + beat;
  always @(posedge clk) if (!rst) begin
    cycle <= cycle + 1;
    waiting <= (offering || waiting) && !tready;
    if ((offering || waiting) && tready) begin
      sent <= sent + 1;
      if (sent == BEATS - 1) stored <= cycle;
    end
    if (a_txc == 0) on_wire <= on_wire + 1;
    if (events[`UPN_LINK_EVENTS__LLR_TX_REPLAY]) replays <= replays + 1;
    if (tvalid) begin
      if (accepted == 0 && beat == 0) $display("latency: %0d cycles", cycle - stored);
      beat <= tlast ? 0 : beat + 1;
      intact <= tlast || right_so_far;
      if (tlast && !bad) begin  // a frame that ends bad is dropped; it comes again
        accepted <= accepted + 1;
        if (!right_so_far || beat != BEATS - 1) wrong <= 1;
      end
    end
  end

  initial begin
    repeat (4) @(negedge clk);
    rst = 0;
    repeat (600) @(negedge clk);
    if (accepted == FRAMES && !wrong && replays == 1) $display("PASS: %0d frames, one replay", accepted);
    else $display("FAIL: %0d frames, %0d replays, wrong %b", accepted, replays, wrong);
    $finish(0);
  end
endmodule
