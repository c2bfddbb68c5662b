"""Computes routes and times on one platform with SimGrid. Requires a Python with Debian's python3-simgrid.

It reads {"platform", "routes", "transfers", "tasks", "window", ...} from standard input and writes the answers as JSON.
"""

import json
import sys
import time

import simgrid

CM02 = ["network/model:CM02", "network/crosstraffic:0", "network/latency-factor:1", "network/bandwidth-factor:1"]


def main():
    query = json.load(sys.stdin)
    model_options = ["host/model:ptask_L07"] if "tasks" in query else [*CM02, "network/weight-S:0"]
    if query.get("exact"):  # the default lazy updates can exceed a link's capacity when two flows start simultaneously
        model_options += ["network/optim:Full", "network/maxmin-selective-update:no"]
    options = [f"--cfg={option}" for option in (*model_options, f"network/TCP-gamma:{query.get('window', 1e30)}")]
    start_time = time.process_time()
    engine = simgrid.Engine(["oracle", "--log=root.thres:error", *options])
    engine.load_platform(query["platform"])
    load_end_time = time.process_time()
    get_host = engine.host_by_name
    finish_times = {}
    for link_name, host_name, level in query.get("wifi_levels", ()):
        simgrid.Link.by_name(link_name).set_host_wifi_rate(get_host(host_name), level)

    def start_transfers():
        # One actor per transfer records its finish time. A single actor with wait_any would take quadratic time.
        for index, (src, dst, byte_count) in enumerate(query.get("transfers", ())):
            simgrid.Actor.create(
                "sender", get_host(src), send_transfer, index, get_host(src), get_host(dst), byte_count
            )

    def send_transfer(index, src, dst, size):
        try:
            simgrid.Comm.sendto(src, dst, size)
            finish_times[index] = engine.clock
        except simgrid.NetworkFailureException:
            finish_times[index] = float("inf")

    def send_batch():
        """Start all transfers from one actor, which is fastest, and record only the last finish time."""
        for communication in [
            simgrid.Comm.sendto_async(get_host(src), get_host(dst), byte_count)
            for src, dst, byte_count in query["transfers"]
        ]:
            communication.wait()
        finish_times[0] = engine.clock

    def run_task(index, start, hosts, flops, matrix):
        simgrid.this_actor.sleep_for(start)
        simgrid.this_actor.parallel_execute(list(map(get_host, hosts)), flops, matrix)
        finish_times[index] = engine.clock

    def look_up_routes():
        for src, dst in query.get("routes", ()):
            links, latency = get_host(src).route_to(get_host(dst))
            routes.append([[link.name for link in links], latency])

    routes = []
    first_host = engine.all_hosts[0]
    simgrid.Actor.create("routes", first_host, look_up_routes)
    simgrid.Actor.create("transfers", first_host, send_batch if query.get("last_only") else start_transfers)
    for index, task in enumerate(query.get("tasks", ())):
        simgrid.Actor.create("task", first_host, run_task, index, *task)
    run_start_time = time.process_time()
    engine.run()
    response = {"load_s": load_end_time - start_time, "run_s": time.process_time() - run_start_time, "routes": routes}
    response["finish"] = [finish_times[index] for index in sorted(finish_times)]
    if "routes" in query:
        response["hosts"] = [host_object.name for host_object in engine.all_hosts]
        response["links"] = {link.name: [link.bandwidth, link.latency] for link in engine.all_links}
    json.dump(response, sys.stdout)


main()
