// Binds a slot of port 0's engine to ranks 0 and 1, pushes four INT32 values from each, and reads their sums.
`timescale 1ns / 1ps
`include "upn_reduce.vh"

module example;
  localparam BEATS = 8, ENGINE_CAST = 2;
  localparam [15:0] GROUP = 5, EPOCH = 1;

  reg clk = 0, rst = 1;
  integer cycle = 0, beat, pushed, received = 0;
  always #5 clk = ~clk;

  reg  [`UPN_REDUCE_COMMAND_WIDTH-1:0] command = 0;
  reg  [`UPN_REDUCE_I_WIDTH-1:0] i = 0;
  reg  [`UPN_REDUCE_TURN_WIDTH-1:0] turn = 0;
  reg  [2:0] origin = 0;
  wire [`UPN_REDUCE_OFFER_WIDTH-1:0] offer;
  wire [`UPN_REDUCE_LANE_WIDTH-1:0] lane;
  wire binding;
  upn_reduce engine (
    .clk(clk), .rst(rst), .number(3'd0), .ethertype(16'h88b5),
    .command(command), .members(8'b0000_0011), .binding(binding), .i(i), .origin(origin),
    .offer(offer), .turn(turn), .done(), .lane(lane), .bound(), .busy(), .missing(), .events(),
    .ecc_inject(2'd0), .ecc_corrected(), .ecc_failed()
  );

  // The header as docs/protocol.md lists it, first byte first.
  wire [383:0] header = {
    48'h0255504e0000, 48'h0255504e0000, 16'h88b5,  // Ethernet
    8'h01, 8'h14, 16'd0, 8'd48, 8'd0,              // PUSH; INT32 Sum; no carrier; payload_offset; no list
    GROUP, EPOCH, 32'd0, 8'd0, 8'd0,               // generation 0 of slot 0
    16'd16, 32'd16, 32'd0, 32'd0, 16'hffff, 16'd0  // length, total_length, chunk, collective, to the group, tag
  };

  task push(input [2:0] rank, input [127:0] payload);
    reg [64*BEATS-1:0] frame;
    begin
      for (beat = 0; beat < 48; beat = beat + 1) frame[8*beat +: 8] = header[8*(47-beat) +: 8];
      frame[384 +: 128] = payload;
      origin = rank;
      pushed = cycle;
      for (beat = 0; beat < BEATS; beat = beat + 1) begin
        i[`UPN_REDUCE_I__DATA] = frame[64*beat +: 64];
        i[`UPN_REDUCE_I__FIRST] = beat == 0;
        i[`UPN_REDUCE_I__LAST] = beat == BEATS - 1;
        i[`UPN_REDUCE_I__VALID] = 1;
        @(negedge clk) i[`UPN_REDUCE_I__VALID] = 0;
      end
    end
  endtask

  reg [127:0] sums;
  always @(posedge clk) begin
    cycle <= cycle + 1;
    if (!rst && lane[`UPN_REDUCE_LANE__BEAT_VALID]) begin
      sums <= {lane[`UPN_REDUCE_LANE__BEAT_DATA], sums[127:64]};
      received <= received + 1;
    end
  end

  initial begin
    @(negedge clk) rst = 0;
    command[`UPN_REDUCE_COMMAND__GROUP] = GROUP;
    command[`UPN_REDUCE_COMMAND__EPOCH] = EPOCH;
    command[`UPN_REDUCE_COMMAND__BIND] = 1;
    command[`UPN_REDUCE_COMMAND__GO] = 1;
    @(negedge clk) command[`UPN_REDUCE_COMMAND__GO] = 0;
    while (binding) @(negedge clk);

    push(0, {32'd4, 32'd3, 32'd2, 32'd1});
    push(1, {32'd40, 32'd30, 32'd20, -32'd10});
    while (offer[`UPN_REDUCE_OFFER__PORTS] == 0 && cycle < 200) @(negedge clk);
    $display("latency: %0d cycles", cycle - pushed);

    // Stand in for the crossbar, which starts an offer five cycles after it shows.
    repeat (5) @(negedge clk);
    turn[`UPN_REDUCE_TURN__SERVED] = offer[`UPN_REDUCE_OFFER__PORTS];
    turn[`UPN_REDUCE_TURN__START_CAST] = 1 << ENGINE_CAST;
    @(negedge clk) turn = 0;
    repeat (20) @(negedge clk);
    if (received == BEATS && sums === {32'd44, 32'd33, 32'd22, -32'd9}) $display("PASS: -9, 22, 33, 44");
    else $display("FAIL: %0d beats, ending in %h", received, sums);
    $finish(0);
  end
endmodule
