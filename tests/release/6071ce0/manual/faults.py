from upn512.engine import Cluster
from upn512.engine.faults import LinkDown, LinkUp

cluster = Cluster(planes=2, faults={LinkDown(port=3): 2000, LinkUp(port=3): 20_000})
