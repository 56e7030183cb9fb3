"""One node of a Ray on loopback. `ray start` joins a cluster only when it may listen on every interface."""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    options = json.loads(sys.argv[1])
    ports = dict.fromkeys(["min_worker_port", "max_worker_port", "dashboard_agent_listen_port"], 0)
    lean = {"object_store_memory": 100 << 20, "include_log_monitor": False}  # No driver asks for the logs.
    settings = RayParams(node_ip_address="127.0.0.1", **lean, **ports, **options)
    node = Node(settings, head="gcs_address" not in options)
    print("started", flush=True)
    signal.pause()
