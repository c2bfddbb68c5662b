"""Small SimGrid platforms for tests."""

from pathlib import Path

from merlinpy import load_platform

MACHINE = Path(__file__).parents[1] / "topologies" / "machine.xml"
XML_HEADER = (
    '<?xml version="1.0"?>\n<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">\n<platform version="4.1">\n'
)


def write_platform(directory, body):
    """Write `directory`/platform.xml with `body` starting on line 4, and return the path."""
    path = directory / "platform.xml"
    path.write_text(f"{XML_HEADER}{body}\n</platform>\n", encoding="utf-8")
    return path


def load_xml(directory, body):
    return load_platform(write_platform(directory, body))


def format_attributes(values):
    return " ".join(f'{name}="{value}"' for name, value in values.items())


def make_zone(routing, *children, name="z"):
    return "\n".join([f'<zone id="{name}" routing="{routing}">', *children, "</zone>"])


def make_hosts(names):
    return "".join(f'<host id="{name}" speed="1Gf"/>' for name in names)


def make_link(name, bandwidth="1GBps", latency="1ms", policy="SHARED"):
    return f'<link id="{name}" bandwidth="{bandwidth}" latency="{latency}" sharing_policy="{policy}"/>'


def make_route(src, dst, links, tag="route", **extra_attributes):
    """Return the XML of a route. `links` is a space-separated list of NAME[:DIRECTION], such as "a b:UP"."""
    link_specs = (token.partition(":") for token in links.split())
    children_xml = "".join(
        f'<link_ctn id="{name}" direction="{direction or "NONE"}"/>' for name, _, direction in link_specs
    )
    return f'<{tag} src="{src}" dst="{dst}" {format_attributes(extra_attributes)}>{children_xml}</{tag}>'


def make_cluster(host_count, topology="FLAT", shape="", **extra_attributes):
    default_attributes = {
        "id": "c",
        "prefix": "n",
        "suffix": "",
        "radical": f"0-{host_count - 1}",
        "speed": "1Gf",
        "bw": "1GBps",
    }
    default_attributes |= {"lat": "1us", "topology": topology, "topo_parameters": shape}
    return f"<cluster {format_attributes(default_attributes | extra_attributes)}/>"
