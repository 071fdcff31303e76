// Sums three operands in each of four BF16 lanes. Adding one at a time would lose the ones in 256 + 1 + 1.
`timescale 1ns / 1ps
`include "upn_alu.vh"

module example;
  localparam SUM = 0, BF16 = 0, SPACING = 5;
  localparam [15:0] ONE = 16'h3f80, MINUS_ONE = 16'hbf80, THREE = 16'h4040, BIG = 16'h4380;

  reg clk = 0, rst = 1;
  integer cycle = 0, last_operand;
  always #5 clk = ~clk;
  always @(posedge clk) cycle <= cycle + 1;

  reg  [`UPN_ALU_I_WIDTH-1:0] i = 0;
  wire [`UPN_ALU_O_WIDTH-1:0] o;
  upn_alu alu (
    .clk(clk), .rst(rst), .i(i), .o(o), .ecc_inject(2'd0), .ecc_corrected(), .ecc_failed(), .failed()
  );

  task add(input [63:0] operands, input is_first, input is_final);
    begin
      repeat (SPACING - 1) @(negedge clk);
      i[`UPN_ALU_I__DATA] = operands;
      i[`UPN_ALU_I__ADDRESS] = 7;
      i[`UPN_ALU_I__OP] = SUM;
      i[`UPN_ALU_I__DTYPE] = BF16;
      i[`UPN_ALU_I__FIRST] = is_first;
      i[`UPN_ALU_I__FINAL] = is_final;
      i[`UPN_ALU_I__VALID] = 1;
      last_operand = cycle;
      @(negedge clk) i[`UPN_ALU_I__VALID] = 0;
    end
  endtask

  initial begin
    @(negedge clk) rst = 0;
    add({BIG, ONE, ONE, THREE}, 1, 0);
    add({ONE, ONE, MINUS_ONE, MINUS_ONE}, 0, 0);
    add({ONE, ONE, ONE, MINUS_ONE}, 0, 1);
    while (!o[`UPN_ALU_O__VALID] && cycle < 100) @(negedge clk);
    $display("latency: %0d cycles", cycle - last_operand);
    if (o[`UPN_ALU_O__DATA] === {16'h4381, THREE, ONE, ONE}) $display("PASS: 258, 3, 1, 1");
    else $display("FAIL: the result is %h", o[`UPN_ALU_O__DATA]);
    $finish(0);
  end
endmodule
