// Every input of the 8-port crossbar holds one frame for output 2. They leave one after another, with no gap.
`timescale 1ns / 1ps
`include "upn_crossbar.vh"

// A source with one frame, whose beats carry its number and theirs.
module source #(parameter NUMBER = 0, BEATS = 8) (
  input wire clk, rst, offer,
  input wire [`UPN_CROSSBAR_IN_TURN_WIDTH-1:0] turn,
  output wire [`UPN_CROSSBAR_IN_WAITING_WIDTH-1:0] waiting,
  output wire done,
  output reg [`UPN_CROSSBAR_IN_LANE_WIDTH-1:0] lane = 0
);
  integer since_start = 0;
  wire [31:0] next_beat = since_start - 2;
  assign waiting = offer && since_start == 0 ? 1 << 2 : 0;  // VC 0 and class 0, for output 2
  assign done = since_start == BEATS - 6;

  always @(posedge clk) if (!rst) begin
    if (since_start > 0 || turn[`UPN_CROSSBAR_IN_TURN__START]) since_start <= since_start + 1;
    lane[`UPN_CROSSBAR_IN_LANE__BEAT_VALID] <= next_beat < BEATS;
    lane[`UPN_CROSSBAR_IN_LANE__BEAT_FIRST] <= next_beat == 0;
    lane[`UPN_CROSSBAR_IN_LANE__BEAT_LAST] <= next_beat == BEATS - 1;
    lane[`UPN_CROSSBAR_IN_LANE__BEAT_DATA] <= 100 * NUMBER + next_beat;
  end
endmodule

module example;
  localparam PORTS = 8, BEATS = 8;

  reg clk = 0, rst = 1, offer = 0;
  integer cycle = 0, offered, began, ended, right = 0;
  always #5 clk = ~clk;

  reg  [`UPN_CROSSBAR_OUT_ROOM_WIDTH-1:0] room = 0;
  wire [`UPN_CROSSBAR_IN_CAST0_WIDTH-1:0] no_multicast = 0;
  wire [`UPN_CROSSBAR_IN_WAITING_WIDTH-1:0] waiting [0:PORTS-1];
  wire [`UPN_CROSSBAR_IN_TURN_WIDTH-1:0] turn [0:PORTS-1];
  wire [`UPN_CROSSBAR_IN_LANE_WIDTH-1:0] lane_in [0:PORTS-1], lane_out [0:PORTS-1];
  wire [`UPN_CROSSBAR_OUT_ORIGIN_WIDTH-1:0] origin [0:PORTS-1];
  wire [PORTS-1:0] done;

  genvar n;
  for (n = 0; n < PORTS; n = n + 1) begin : inputs
    source #(n, BEATS) source (clk, rst, offer, turn[n], waiting[n], done[n], lane_in[n]);
  end

  `define PORT(n) .in``n``_waiting(waiting[n]), .in``n``_turn(turn[n]), .in``n``_done(done[n]), \
    .in``n``_lane(lane_in[n]), .in``n``_cast0(no_multicast), .in``n``_cast1(no_multicast), \
    .in``n``_cast2(no_multicast), .out``n``_room(room), .out``n``_free(), .out``n``_lane(lane_out[n]), \
    .out``n``_origin(origin[n])
  upn_crossbar crossbar (
    .clk(clk), .rst(rst), `PORT(0), `PORT(1), `PORT(2), `PORT(3), `PORT(4), `PORT(5), `PORT(6), `PORT(7)
  );

  always @(posedge clk) begin
    cycle <= cycle + 1;
    if (!rst && lane_out[2][`UPN_CROSSBAR_OUT_LANE__BEAT_VALID]) begin
      if (right == 0) began <= cycle;
      if (lane_out[2][`UPN_CROSSBAR_OUT_LANE__BEAT_DATA] === 100 * origin[2] + right % BEATS) right <= right + 1;
      ended <= cycle + 1;
    end
  end

  initial begin
    room[`UPN_CROSSBAR_OUT_ROOM__VCS] = ~0;
    room[`UPN_CROSSBAR_OUT_ROOM__CLASSES] = ~0;
    @(negedge clk) rst = 0;
    @(negedge clk) offer = 1;
    offered = cycle;
    repeat (100) @(negedge clk);
    $display("latency: %0d cycles", began - offered);
    if (right == PORTS * BEATS && ended - began == right) $display("PASS: %0d beats in as many cycles", right);
    else $display("FAIL: %0d right beats in %0d cycles", right, ended - began);
    $finish(0);
  end
endmodule
