"""The same switch reduces payloads whatever protocol carries them."""

import pytest
from scapy.layers.inet import IP, UDP

from upn512.engine import Cluster
from upn512.host.interface.hardware import REQUESTS
from upn512.numerics import random_tensor, reduce
from upn512.protocol import DType, Op
from upn512.protocol.shim import HEADER_BYTES, Computation, Kind, payload_offset
from upn512.protocol.transport import TRANSPORT_BYTES, TRANSPORT_ETHERTYPE, Opcode, Segment

IPV4 = 0x0800
OPERANDS = random_tensor((3, 333), DType.BF16, 1)
TOTAL = reduce(OPERANDS, Op.SUM).tobytes()
OWNER = 1


@pytest.fixture(scope="module", params=[("rtl", 4, 64), ("rtl", 3, 256), ("model", 4, 64)], ids=str)
def cluster(request):
    engine, ports, width = request.param
    with Cluster(engine=engine, ports=ports, width=width) as cluster:
        yield cluster


def reduce_under(cluster, overhear, ethertype, carrier):
    """Push each rank's operand behind `carrier(rank)`, and return the frames that the ranks get back."""
    binding, heard = cluster.manager.create_group(range(3), slots=1), overhear(cluster)
    for rank, operand in enumerate(OPERANDS):
        push = Computation(
            Kind.PUSH,
            target=OWNER,
            source=rank,
            group=binding.number,
            epoch=binding.epoch,
            slot=binding.slots[OWNER][0],
            next_ethertype=ethertype,
            carrier=carrier(rank),
            payload=operand.tobytes(),
        )
        cluster.fabric.send(0, rank, REQUESTS, push.encode(cluster.config.beat_bytes))
    cluster.run(1000)
    cluster.manager.free_group(binding)
    assert len(heard) == 3
    return [frame for _, frame in heard]


def test_udp_over_ipv4(cluster, overhear):
    # The payload starts on a beat, so IP options fill the headers up to one.
    room = payload_offset(cluster.config.beat_bytes, len(IP() / UDP())) - HEADER_BYTES
    options = [b"\x01" * (room - len(IP() / UDP()))]

    def headers(rank):
        packet = IP(src=f"10.0.0.{rank + 1}", dst="239.0.0.7", options=options) / UDP(
            sport=rank + 1, dport=4791, chksum=0
        )
        return bytes(packet / OPERANDS[rank].tobytes())[:room]

    for frame in reduce_under(cluster, overhear, IPV4, headers):
        packet = IP(frame[HEADER_BYTES:])
        assert Computation.decode(frame).next_ethertype == IPV4
        assert (packet.src, packet.dst, packet[UDP].sport, packet[UDP].dport) == (
            "10.0.0.2",
            "239.0.0.7",
            2,
            4791,
        )
        assert bytes(packet[UDP].payload) == TOTAL and packet.len == room + len(TOTAL)
        checksum, packet.chksum = packet.chksum, None
        assert IP(bytes(packet)).chksum == checksum


def test_the_hosts_own_transport(cluster, overhear):
    def header(rank):
        return Segment(Opcode.DATA, key=70 + rank, offset=512, payload=OPERANDS[rank].tobytes()).header()

    for frame in reduce_under(cluster, overhear, TRANSPORT_ETHERTYPE, header):
        result = Computation.decode(frame)
        assert (result.kind, result.next_ethertype) == (Kind.RESULT, TRANSPORT_ETHERTYPE)
        assert result.carrier[:TRANSPORT_BYTES] == header(OWNER) and result.payload == TOTAL
