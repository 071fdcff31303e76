// A two-port XGMII repeater that cuts overlong frames. It shares no code with upn512.
//
// Registers, on AXI4-Lite:
//   0x0  max_length, 9,000 after reset
//   0x4  frames that came in at the west port, read-only
//   0x8  frames that came in at the east port, read-only
module repeater (
    input  logic        aclk,
    input  logic        aresetn,
    input  logic [63:0] west_in_d,  east_in_d,
    input  logic [ 7:0] west_in_c,  east_in_c,
    output logic [63:0] west_out_d, east_out_d,
    output logic [ 7:0] west_out_c, east_out_c,
    input  logic [ 3:0] csr_awaddr, csr_araddr,
    input  logic [31:0] csr_wdata,
    output logic [31:0] csr_rdata,
    input  logic        csr_awvalid, csr_wvalid, csr_bready, csr_arvalid, csr_rready,
    output logic        csr_awready, csr_wready, csr_bvalid, csr_arready, csr_rvalid
);
  logic [15:0] max_length;
  logic [31:0] west_frames, east_frames;

  jabber_guard eastward (
      .*, .in_d(west_in_d), .in_c(west_in_c), .out_d(east_out_d), .out_c(east_out_c), .frames(west_frames)
  );
  jabber_guard westward (
      .*, .in_d(east_in_d), .in_c(east_in_c), .out_d(west_out_d), .out_c(west_out_c), .frames(east_frames)
  );

  assign csr_awready = csr_awvalid && csr_wvalid && !csr_bvalid;
  assign csr_wready  = csr_awready;
  assign csr_arready = !csr_rvalid;

  always_ff @(posedge aclk) begin
    csr_bvalid <= csr_awready || (csr_bvalid && !csr_bready);
    csr_rvalid <= csr_rvalid ? !csr_rready : csr_arvalid;
    if (csr_awready && csr_awaddr == 4'h0) max_length <= csr_wdata[15:0];
    if (csr_arready)
      case (csr_araddr)
        4'h0: csr_rdata <= 32'(max_length);
        4'h4: csr_rdata <= west_frames;
        4'h8: csr_rdata <= east_frames;
        default: csr_rdata <= '0;
      endcase
    if (!aresetn) begin
      csr_bvalid <= 1'b0;
      csr_rvalid <= 1'b0;
      max_length <= 16'd9000;
    end
  end
endmodule
