from upn512.engine import open_fabric
from upn512.protocol import SwitchConfig
from upn512.protocol.ethernet import ethernet_frame, port_address

with open_fabric(SwitchConfig(ports=4), engine="model") as fabric:
    fabric.send(0, 0, 0, ethernet_frame(port_address(3), 0, 0x0800, b"hello"))
    arrivals = []
    while fabric.now < 1000:
        arrivals += fabric.run(1000)
    print(arrivals[0].cycle, arrivals[0].port)
