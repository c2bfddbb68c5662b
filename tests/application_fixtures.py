"""Small platforms and tasks for the application tests. Round numbers keep the expected times simple."""

from platforms import write_platform

from merlinpy.applications import Job, run_jobs

GIGA = 1e9
BUFFER = {"node_local_bb": "true", "bb_read_bw": "4GBps", "bb_write_bw": "2GBps"}
GPUS = {"num_gpus": "4", "flops_per_gpu": "10Gf", "gpu_to_gpu_bw": "5GBps"}


def format_properties(values):
    return "".join(f'<prop id="{name}" value="{value}"/>' for name, value in values.items())


def write_crossbar(directory, nodes=4, lat="0s", bw="10GBps", extra_attributes="", **properties):
    """Write a platform with 1 Gflop/s nodes n0, n1, ... and PFS hosts p0 to p2, each PFS host on a 1 GB/s link."""
    return write_platform(
        directory,
        f"""<zone id="all" routing="Full">
        <cluster id="c" prefix="n" suffix="" radical="0-{nodes - 1}" speed="1Gf" bw="{bw}" lat="{lat}"
          {extra_attributes}>
          {format_properties(properties)}</cluster>
        <cluster id="s" prefix="p" suffix="" radical="0-2" speed="0f" bw="1GBps" lat="0s">
          {format_properties({"pfs_host": "true"})}</cluster>
        <link id="trunk" bandwidth="100GBps" latency="0s" sharing_policy="SPLITDUPLEX"/>
        <zoneRoute src="c" dst="s" gw_src="nc_router" gw_dst="ps_router"><link_ctn id="trunk" direction="UP"/>
        </zoneRoute></zone>""",
    )


def write_star(directory, **hosts):
    """Write a platform of 1 Gflop/s hosts with the properties in `hosts`, each on a separate 1 GB/s link."""
    elements = [
        f'<host id="{name}" speed="1Gf">{format_properties(values)}</host>'
        f'<link id="{name}" bandwidth="1GBps" sharing_policy="SPLITDUPLEX"/>'
        f'<host_link id="{name}" up="{name}_UP" down="{name}_DOWN"/>\n'
        for name, values in hosts.items()
    ]
    return write_platform(directory, f'<zone id="all" routing="Cluster">{"".join(elements)}</zone>')


def make_compute_task(flops, pattern="uniform", type="cpu", **fields):
    return {"type": type, "flops": flops, "computation_pattern": pattern, **fields}


def make_send_task(size, pattern, type="cpu", **fields):
    return {"type": type, "bytes": size, "communication_pattern": pattern, **fields}


def make_io_task(type, size, pattern="uniform", is_async=False, **fields):
    return {"type": type, "bytes": size, "pattern": pattern, "async": is_async, **fields}


def make_idle_task(seconds, pattern="uniform", **fields):
    return {"type": "idle", "delay": seconds, "pattern": pattern, **fields}


def make_sequence(*tasks, **fields):
    return {"type": "sequence", "tasks": list(tasks), **fields}


def make_model(*tasks, **phase):
    return {"phases": [{"tasks": list(tasks), **phase}]}


def get_job_time(platform, *tasks, nodes=4, gpus=0, **phase):
    return run_jobs(platform, Job(make_model(*tasks, **phase), nodes, gpus_per_node=gpus)).time_s


def list_finish_times(platform, *jobs):
    return [job.finish_s for job in run_jobs(platform, jobs).jobs]
