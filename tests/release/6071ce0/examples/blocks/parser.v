// Sends two Ethernet frames through port 0's parser: one to port 3, and one to a port that does not exist.
`timescale 1ns / 1ps
`include "upn_parser.vh"

module example;
  localparam BEATS = 8;

  reg clk = 0, rst = 1;
  integer cycle = 0, beat, last_beat, forwarded = 0, dropped = 0;
  always #5 clk = ~clk;

  reg  [`UPN_PARSER_I_WIDTH-1:0] i = 0;
  wire [`UPN_PARSER_ROUTE_WIDTH-1:0] route;
  wire [`UPN_PARSER_EVENTS_WIDTH-1:0] events;
  upn_parser parser (
    .clk(clk), .rst(rst), .number(3'd0), .settings(`UPN_PARSER_SETTINGS_WIDTH'd0), .reach(8'hff),
    .cut_through(8'h00), .group_command(`UPN_PARSER_GROUP_COMMAND_WIDTH'd0), .members(8'h00),
    .i(i), .o(), .route(route), .events(events)
  );

  always @(posedge clk) begin
    cycle <= cycle + 1;
    if (!rst && route[`UPN_PARSER_ROUTE__FORWARD]) begin
      $display("latency: %0d cycles", cycle - last_beat);
      if (route[`UPN_PARSER_ROUTE__PORT] === 3) forwarded <= forwarded + 1;
    end
    if (!rst && events[`UPN_PARSER_EVENTS__DROP_UNKNOWN]) dropped <= dropped + 1;
  end

  // The first byte is in the low bits, so the address 02:55:50:4e:00:<port> reads backwards.
  task send(input [7:0] port);
    for (beat = 0; beat < BEATS; beat = beat + 1) begin
      i[`UPN_PARSER_I__DATA] = beat == 0 ? {16'h5502, port, 40'h004e505502} : 0;
      i[`UPN_PARSER_I__FIRST] = beat == 0;
      i[`UPN_PARSER_I__LAST] = beat == BEATS - 1;
      i[`UPN_PARSER_I__VALID] = 1;
      if (beat == BEATS - 1) last_beat = cycle;
      @(negedge clk) i[`UPN_PARSER_I__VALID] = 0;
    end
  endtask

  initial begin
    @(negedge clk) rst = 0;
    send(3);
    send(9);
    repeat (10) @(negedge clk);
    if (forwarded == 1 && dropped == 1) $display("PASS: one frame for port 3, one dropped");
    else $display("FAIL: %0d for port 3, %0d dropped", forwarded, dropped);
    $finish(0);
  end
endmodule
