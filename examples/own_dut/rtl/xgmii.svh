// XGMII's control characters.
localparam logic [7:0] IDLE = 8'h07, START = 8'hfb, ERROR = 8'hfe;
