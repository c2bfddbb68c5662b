"""Generates random SimGrid platforms with every zone, cluster and link type. Every host pair has a route."""

import itertools
import math
import random
from typing import NamedTuple


class GeneratedZone(NamedTuple):
    name: str
    xml: str
    hosts: list
    gateways: list
    children: list  # nested zones


class PlatformGenerator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.id_counter = itertools.count()
        self.has_dijkstra = False  # SimGrid lists the links of Dijkstra routes out of order
        self.has_fat_pipes = False
        self.invalid_pairs = []  # host pairs for which SimGrid's dragonfly route is disconnected

    def allocate_name(self, prefix):
        return f"{prefix}{next(self.id_counter)}"

    def draw_bandwidth(self):
        return self.rng.choice(["1GBps", "10Gbps", "125MBps", "3e8", "700MiBps", f"{self.rng.uniform(0.1, 5):.3f}GBps"])

    def draw_latency(self):
        return self.rng.choice(["10us", "1ms", "2e-4", f"{self.rng.uniform(1, 900):.2f}us"])

    def draw_policy(self, *extra_policies):
        policy = self.rng.choice(["SHARED", "SHARED", "FATPIPE", *extra_policies])
        self.has_fat_pipes |= policy == "FATPIPE"
        return policy

    def generate_links(self, declarations, link_pool):
        """Return the <link_ctn> elements of a route: a mix of new links and links from `pool`."""
        links_xml = ""
        for _ in range(self.rng.choice([1, 1, 1, 2, 3])):
            if not link_pool or self.rng.random() < 0.7:
                name, policy = self.allocate_name("l"), self.draw_policy("SPLITDUPLEX", "SPLITDUPLEX")
                bandwidth, latency = self.draw_bandwidth(), self.rng.choice(["0", self.draw_latency(), "5us"])
                link_attributes = f'bandwidth="{bandwidth}" latency="{latency}"'
                declarations.append(f'<link id="{name}" {link_attributes} sharing_policy="{policy}"/>')
                link_pool.append((name, policy))
            else:
                name, policy = self.rng.choice(link_pool)
            direction = self.rng.choice(["UP", "DOWN"]) if policy == "SPLITDUPLEX" else "NONE"
            links_xml += f'<link_ctn id="{name}" direction="{direction}"/>'
        return links_xml

    def generate_pairs(self, members, routing):
        edges = list(itertools.combinations(members, 2))
        if routing != "Full":
            shuffled_members = self.rng.sample(members, len(members))
            tree_edges = {
                frozenset((member, self.rng.choice(shuffled_members[:i])))
                for i, member in enumerate(shuffled_members)
                if i
            }
            edges = [pair for pair in edges if frozenset(pair) in tree_edges or self.rng.random() < 0.25]
        self.rng.shuffle(edges)
        for src, dst in edges:
            if self.rng.random() < 0.3:
                yield from ((src, dst, "NO"), (dst, src, "no"))
            else:
                yield (*self.rng.sample([src, dst], 2), "YES")

    def generate_host(self, extra_attributes=""):
        name = self.allocate_name("h")
        speed, core_count = self.rng.randint(1, 9), self.rng.randint(1, 2)
        return name, f'<host id="{name}" speed="{speed}Gf" core="{core_count}" {extra_attributes}/>'

    def generate_routed_zone(self):
        routing = self.rng.choice(["Full", "Floyd", "Floyd", "Dijkstra", "DijkstraCache"])
        self.has_dijkstra |= routing.startswith("Dijkstra")
        hosts = dict(self.generate_host() for _ in range(self.rng.randint(2, 5)))
        routers = {name: f'<router id="{name}"/>' for name in map(self.allocate_name, "r" * self.rng.randint(0, 5))}
        members = self.rng.sample(list(hosts | routers), len(hosts | routers))
        declarations, link_pool = [(hosts | routers)[name] for name in members], []
        routes = [
            f'<route src="{src}" dst="{dst}" symmetrical="{symmetry_flag}">'
            f"{self.generate_links(declarations, link_pool)}</route>"
            for src, dst, symmetry_flag in self.generate_pairs(members, routing)
        ]
        if self.rng.random() < 0.4:
            src, dst = self.rng.sample(list(hosts), 2)
            routes.append(
                f'<bypassRoute src="{src}" dst="{dst}">{self.generate_links(declarations, link_pool)}</bypassRoute>'
            )
        return self.build_zone(routing, declarations + routes, list(hosts), members)

    def build_zone(self, routing, lines, hosts, gateways, children=()):
        name = self.allocate_name("z")
        xml = "\n".join([f'<zone id="{name}" routing="{routing}">', *lines, "</zone>"])
        return GeneratedZone(name, xml, hosts, gateways, list(children))

    def generate_star_zone(self):
        hosts, router = dict(self.generate_host() for _ in range(self.rng.randint(1, 3))), self.allocate_name("r")
        lines = [*hosts.values(), f'<router id="{router}"/>']
        for host in hosts:
            policy, up_suffix, down_suffix = self.rng.choice([("SHARED", "", ""), ("SPLITDUPLEX", "_UP", "_DOWN")])
            link_attributes = (
                f'bandwidth="{self.draw_bandwidth()}" latency="{self.draw_latency()}" sharing_policy="{policy}"'
            )
            lines += [
                f'<link id="{host}l" {link_attributes}/>',
                f'<host_link id="{host}" up="{host}l{up_suffix}" down="{host}l{down_suffix}"/>',
            ]
        host_names = list(hosts)
        if self.rng.random() < 0.5:
            rack = self.allocate_name("k")
            link_attributes = f'bw="{self.draw_bandwidth()}" lat="{self.draw_latency()}"'
            lines.append(
                f'<cabinet id="{rack}" prefix="{rack}-" suffix="" radical="9-10" speed="1Gf" {link_attributes}/>'
            )
            host_names += [f"{rack}-9", f"{rack}-10"]
        if self.rng.random() < 0.5:
            lines.append(
                f'<backbone id="{self.allocate_name("b")}" '
                f'bandwidth="{self.draw_bandwidth()}" latency="{self.draw_latency()}"/>'
            )
        return self.build_zone("Cluster", lines, host_names, [router, *host_names])

    def generate_vivaldi_zone(self):
        peer_names = [self.allocate_name("p") for _ in range(self.rng.randint(2, 4))]
        lines = [
            f'<peer id="{name}" speed="1Gf" bw_in="{self.draw_bandwidth()}" bw_out="{self.draw_bandwidth()}" '
            f'coordinates="{" ".join(f"{self.rng.uniform(-9, 9):.2f}" for _ in "xyh")}"/>'
            for name in peer_names
        ]
        return self.build_zone("Vivaldi", lines, peer_names, peer_names)

    def generate_single_host_zone(self):
        host_name, host_xml = self.generate_host()
        return self.build_zone("Full", [host_xml], [host_name], [host_name])

    def generate_shape(self, topology):
        def draw_integers(count, maximum):
            return [self.rng.randint(1, maximum) for _ in range(count)]

        if topology == "TORUS":
            dimension_lengths = [length + 1 for length in draw_integers(self.rng.randint(1, 2), 5)]
            dimension_lengths += draw_integers(self.rng.randint(0, 1), 2)
            return [dimension_lengths], math.prod(dimension_lengths)
        if topology == "FAT_TREE":
            level_count = self.rng.randint(1, 3)
            child_counts = [count + 1 for count in draw_integers(level_count, 2)]
            has_single_uplink = level_count > 2 or self.rng.random() < 0.5
            parent_counts = (
                [1, *draw_integers(level_count - 1, 2)] if has_single_uplink else draw_integers(level_count, 2)
            )
            return [[level_count], child_counts, parent_counts, draw_integers(level_count, 3)], math.prod(child_counts)
        if topology == "DRAGONFLY":
            group_count, chassis_count, hosts_per_router = self.rng.randint(1, 3), *draw_integers(2, 2)
            blade_count = group_count + self.rng.randint(group_count == 1, 1)
            shape = [
                [count, *draw_integers(1, 3)]
                for count in (group_count, chassis_count + self.rng.randint(0, 1), blade_count)
            ]
            return [*shape, [hosts_per_router]], math.prod(row[0] for row in shape) * hosts_per_router
        return [], self.rng.randint(2, 8)

    def generate_cluster(self):
        name, topology = self.allocate_name("c"), self.rng.choice(["FLAT", "TORUS", "FAT_TREE", "DRAGONFLY"])
        shape, host_count = self.generate_shape(topology)
        start = self.rng.randint(1, 9)
        hosts = [f"{name}-{radical}.x" for radical in [0, *range(start, start + host_count - 1)]]
        text = f'id="{name}" prefix="{name}-" suffix=".x" radical="0,{start}-{start + host_count - 2}" speed="2Gf" '
        text += f'bw="{self.draw_bandwidth()}" lat="{self.draw_latency()}" topology="{topology}" '
        text += f'topo_parameters="{";".join(",".join(map(str, row)) for row in shape)}"'
        options = [
            f' limiter_link="{self.draw_bandwidth()}"',
            f' loopback_bw="{self.draw_bandwidth()}" loopback_lat="{self.draw_latency()}"',
            f' sharing_policy="{self.rng.choice(["SHARED", "FATPIPE"])}"',
        ]
        if topology == "FAT_TREE":
            (level_count,), child_counts, parent_counts, _ = shape
            if (
                sum(math.prod(parent_counts[:level] + child_counts[level:]) for level in range(1, level_count + 1))
                > host_count
            ):
                del options[0]  # SimGrid would give a switch's limiter link the name of a host's limiter link
        if topology == "FLAT":
            options.append(
                f' bb_bw="{self.draw_bandwidth()}" bb_lat="{self.draw_latency()}" '
                f'bb_sharing_policy="{self.draw_policy()}"'
            )
        text += "".join(option for option in options if self.rng.random() < 0.4)
        gateways = [*hosts, f"{name}-{name}_router.x"] if topology == "FLAT" else hosts
        if topology == "DRAGONFLY":
            (_, _), (chassis_count, _), (blade_count, _), (hosts_per_router,) = shape
            router_indices = [host // hosts_per_router for host in range(host_count)]
            coordinates = [
                (
                    router_index // blade_count // chassis_count,
                    router_index // blade_count % chassis_count,
                    router_index % blade_count,
                )
                for router_index in router_indices
            ]
            self.invalid_pairs += [
                (hosts[i], hosts[j])
                for (i, src_coordinate), (j, dst_coordinate) in itertools.product(enumerate(coordinates), repeat=2)
                if src_coordinate[0] == dst_coordinate[0]
                and src_coordinate[1]
                and src_coordinate[2] != dst_coordinate[2]
            ]
            gateways = [host for host, coordinate in zip(hosts, coordinates, strict=True) if coordinate[1] == 0]
            if chassis_count > 1:  # exclude inter-zone routes that SimGrid would compute as disconnected
                self.invalid_pairs += [
                    (host, None) for host, coordinate in zip(hosts, coordinates, strict=True) if coordinate[1]
                ]
        return GeneratedZone(name, f"<cluster {text}/>", hosts, gateways, [])

    def generate_nested_zone(self, depth):
        zones = {zone.name: zone for zone in (self.generate_zone(depth - 1) for _ in range(self.rng.randint(2, 4)))}
        routing = self.rng.choice(["Full", "Floyd", "Dijkstra"])
        self.has_dijkstra |= routing == "Dijkstra"
        declarations, link_pool = [zone.xml for zone in zones.values()], []

        def format_endpoints(a, b):
            gateways = (
                zone.gateways[0] if routing == "Dijkstra" else self.rng.choice(zone.gateways) for zone in (a, b)
            )
            return 'src="{}" dst="{}" gw_src="{}" gw_dst="{}"'.format(a.name, b.name, *gateways)

        routes = [
            f'<zoneRoute {format_endpoints(zones[a], zones[b])} symmetrical="{symmetry_flag}">'
            f"{self.generate_links(declarations, link_pool)}</zoneRoute>"
            for a, b, symmetry_flag in self.generate_pairs(list(zones), routing)
        ]
        if self.rng.random() < 0.5:
            a, b = (self.rng.choice([zone, *zone.children]) for zone in self.rng.sample(list(zones.values()), 2))
            routes.append(
                f"<bypassZoneRoute {format_endpoints(a, b)}>"
                f"{self.generate_links(declarations, link_pool)}</bypassZoneRoute>"
            )
        hosts = [host for zone in zones.values() for host in zone.hosts]
        gateways = [gateway for zone in zones.values() for gateway in zone.gateways]
        return self.build_zone(routing, declarations + routes, hosts, gateways, zones.values())

    def generate_zone(self, depth):
        if depth and self.rng.random() < 0.5:
            return self.generate_nested_zone(depth)
        generators = [
            self.generate_routed_zone,
            self.generate_routed_zone,
            self.generate_cluster,
            self.generate_cluster,
            self.generate_cluster,
            self.generate_star_zone,
            self.generate_vivaldi_zone,
            self.generate_single_host_zone,
        ]
        return self.rng.choice(generators)()


def format_platform(body):
    doctype = '<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">'
    return f'<?xml version="1.0"?>\n{doctype}\n<platform version="4.1">\n{body}\n</platform>\n'
