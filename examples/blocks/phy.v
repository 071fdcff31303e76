// A 10gbase-r PHY whose line is looped back, 13 bits late. It finds lock and returns a frame.
`timescale 1ns / 1ps
`include "upn_phy.vh"

module example;
  localparam [71:0] IDLES = {8'hff, {8{8'h07}}};

  reg clk = 1'b0, line_clk = 1'b0, rst = 1'b1;
  always #3.125 clk = ~clk;            // 160 MHz
  always #3.103 line_clk = ~line_clk;  // 10.3125 GBd / 64

  reg [71:0] sent = IDLES;
  wire [71:0] received;
  wire [63:0] line;
  reg [63:0] line_before = 0;
  wire [`UPN_PHY_PHY_STATUS_WIDTH-1:0] status;
  wire hold;
  always @(posedge line_clk) line_before <= rst ? 64'd0 : line;

  upn_phy phy (
    .clk(clk), .rst(rst),
    .txd(sent[63:0]), .txc(sent[71:64]), .tx_hold(hold), .rxd(received[63:0]), .rxc(received[71:64]),
    .tx_clk(line_clk), .tx_serdes(line), .rx_clk(line_clk), .rx_serdes({line[50:0], line_before[63:51]}),
    .phy_status(status)
  );

  // A preamble, eight beats of data, and terminate.
  function [71:0] beat(input integer index);
    beat = index == 0 ? {8'h01, 64'hd5555555555555fb} : index < 9 ? {8'h00, {8{index[7:0]}}}
        : {8'hff, 64'h07070707070707fd};
  endfunction

  integer cycle = 0, began, out, back;
  always @(posedge clk) begin
    cycle <= cycle + 1;
    if (cycle == 2000) $fatal(1, "FAIL: the frame did not come back");
  end

  initial begin
    repeat (4) @(negedge clk);
    rst = 1'b0;
    while (status[`UPN_PHY_PHY_STATUS__PHY_LOCK] !== 1'b1 || received !== IDLES || hold) @(negedge clk);
    began = cycle;
    for (out = 0; out < 10; out = out + 1) begin
      sent = beat(out);
      @(negedge clk);
    end
    sent = IDLES;
    while (received === IDLES) @(negedge clk);
    $display("latency: %0d cycles", cycle - began);
    for (back = 0; back < 10; back = back + 1) begin
      if (received !== beat(back)) $fatal(1, "FAIL: beat %0d is %h", back, received);
      @(negedge clk);
    end
    $display("PASS");
    $finish(0);
  end
endmodule
