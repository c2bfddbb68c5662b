"""Reading platform files: units, encodings and invalid input."""

import pytest
from platforms import (
    MACHINE,
    XML_HEADER,
    load_xml,
    make_cluster,
    make_hosts,
    make_link,
    make_route,
    make_zone,
    write_platform,
)

from merlinpy import ConfigError, FlowModel, load_platform
from merlinpy.platforms import units


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_time, "2m", 120),
        (units.parse_time, "1.5e1us", 15e-6),
        (units.parse_time, ".5", 0.5),
        (units.parse_bandwidth, "100Gbps", 12.5e9),
        (units.parse_bandwidth, "2KiBps", 2048),
        (units.parse_bandwidth, "1Ebps", 1.25e17),
        (units.parse_speed, "3zetaflops", 3e21),
        (units.parse_speed, "0Gf", 0),
    ],
)
def test_quantities_parse_to_base_units(parse, text, value):
    assert parse(text) == pytest.approx(value, rel=1e-15)


@pytest.mark.parametrize("text", ["1KBps", "1 GBps", "1gbps", "GBps", "-1Bps", "nan", "1e999", "1,5GBps", "1GB/s", ""])
def test_invalid_units(text):
    with pytest.raises(ConfigError, match="bandwidth"):
        units.parse_bandwidth(text)


def test_legacy_tags_pstates_disks_and_config(tmp_path):
    platform_xml = """<config><prop id="network/loopback-bw" value="5e9"/></config>
    <AS id="z" routing="Full"><host id="a" speed="1Gf, 2Gf" pstate="1" core="4" speed_file="">
    <prop id="rack" value="R&amp;D"/><disk read_bw="2Bps" write_bw="1Bps"/></host></AS>
    <actor host="a" function="f"/>"""
    platform = load_xml(tmp_path, platform_xml)
    host = platform.host("a")
    assert (host.speed, host.cores, host.properties, host.disks) == (2e9, 4, {"rack": "R&D"}, (("/", 2, 1),))
    assert platform.route("a", "a").bandwidth == 5e9


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_with_bom_and_crlf(tmp_path, encoding):
    path = tmp_path / "saved.xml"
    path.write_text(MACHINE.read_text(), encoding=encoding, newline="\r\n")
    assert load_platform(path).route("node25", "files").links == load_platform(MACHINE).route("node25", "files").links


def make_full_zone(*children):
    """Return a zone with Full routing. The first of `children` is on line 6 of the platform file."""
    return make_zone("Full", make_hosts("ab") + make_link("x") + make_link("s", policy="SPLITDUPLEX"), *children)


def make_two_zones(*children):
    return make_zone(
        "Full",
        make_zone("Full", make_hosts("a"), name="A") + make_zone("Full", make_hosts("b"), name="B") + make_link("x"),
        *children,
    )


INVALID_PLATFORMS = [
    (make_full_zone(make_link("y", "1KBps")), "line 6: <link id=\"y\">: bandwidth: '1KBps' is not a bandwidth"),
    (make_full_zone(make_link("y", "0")), "line 6: .*above 0"),
    (
        make_full_zone(make_route("a", "b", "xx")),
        "line 6: <link_ctn id=\"xx\">: there is no link 'xx'. Did you mean 'x'",
    ),
    (make_full_zone(make_route("a", "b", "s")), "line 6: .*split-duplex"),
    (make_full_zone(make_route("a", "q", "x")), "line 6: .*dst: there is no host or router 'q'"),
    (make_full_zone(make_route("a", "b", "")), "line 6: .*at least one"),
    (make_full_zone(make_route("a", "b", "x"), make_route("b", "a", "x")), "line 7: .*declared twice"),
    (make_full_zone(make_link("s_UP")), "line 6: .*already declared on line 5"),
    (make_full_zone(make_hosts("z")), "line 6: .*already used on line 4"),
    (make_full_zone('<host id="c"/>'), "line 6: <host id=\"c\">: it needs the attribute 'speed'"),
    (make_full_zone('<host id="c" speed="1f" cores="2"/>'), "no attribute 'cores'. Did you mean 'core'"),
    (make_full_zone('<host id="c" speed="1f" core="0"/>'), "core: '0' is not an integer"),
    (make_full_zone('<host id="c" speed="1f" pstate="1"/>'), "pstate is 1"),
    (make_full_zone('<router id="c" coordinates="1 2"/>'), "three numbers"),
    (make_full_zone('<hots id="c"/>'), "Did you mean 'host'"),
    (make_full_zone('<backbone id="c" bandwidth="1" latency="1"/>'), 'routing="Cluster"'),
    (make_full_zone(make_link("w", "54Mbps,36Mbps", policy="WIFI")), "line 6: .*Wi-Fi link has no latency"),
    (make_full_zone('<link id="y" bandwidth="1" bandwidth_file="f"/>'), "line 6: .*there is no profile f"),
    (make_full_zone('<trace id="t" periodicity="1">\n1 1\n0 2</trace>'), "line 8: the time 0 is before"),
    (make_full_zone('<trace id="t" periodicity="1">0 1\n2 2</trace>'), "periodicity .* must cover its times"),
    (make_full_zone('<trace_connect trace="t" element="a"/>'), "there is no trace 't'"),
    ('<include file="other.xml"/>', "<include>: this element is refused"),
    (make_zone("None", make_hosts("ab"), make_link("x"), make_route("a", "b", "x")), "takes no routes"),
    (
        make_two_zones(make_route("A", "B", "x", "zoneRoute", gw_src="b", gw_dst="b")),
        "gw_src: 'b' is not in the zone 'A'",
    ),
    (make_two_zones(make_route("a", "b", "x")), "not directly in the zone 'z'"),
    (make_zone("Full", make_cluster(2), make_link("c_link_1_UP")), "the cluster 'c' also has a link"),
    (make_cluster(2, radical="0-3,2"), "'n2' is already used"),
    (make_cluster(2, radical="1..4"), "radical: '1..4'"),
    (make_cluster(2, bb_lat="1us"), "Give bb_bw too"),
    (make_cluster(7, "TORUS", "2,4"), "has 8 hosts, but radical names only 7"),
    (make_cluster(7, "TORUS", "2x2"), "topo_parameters: '2x2' must give"),
    (make_cluster(7, "FAT_TREE", "2;2,2;1;1,1"), "must give the levels"),
    (make_cluster(7, "DRAGONFLY", "3,1;1,1;2,1;1"), "3 groups need"),
    (make_cluster(10**12), "more hosts than the limit"),
    (make_cluster(4, "FAT_TREE", "2;2,2;99999,99999;1,1"), "more links than the limit"),
    ('<zone id="z" routing="Full">' * 99, "nested deeper"),
    (make_cluster(2) + make_zone("Full"), "one outermost"),
    ("", "needs a <zone>"),
    ("<zone>", "needs the attribute 'id' and 'routing'"),
    ('<zone id="z" routing="Full">', "not well-formed XML: mismatched tag: line 5"),
]


@pytest.mark.parametrize(("body", "message"), INVALID_PLATFORMS, ids=range(len(INVALID_PLATFORMS)))
def test_invalid_platforms(tmp_path, body, message):
    with pytest.raises(ConfigError, match=rf"platform\.xml.*{message}"):
        load_xml(tmp_path, body)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE platform [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><platform version="&b;"/>', "never expanded"),
        ('<!DOCTYPE platform [<!ENTITY a SYSTEM "other.txt">]><platform version="4">&a;</platform>', "never expanded"),
        ('<!DOCTYPE platform SYSTEM "a.dtd">\n<platform version="4&more;"/>', "line 2: the entity 'more'"),
        ('<platform version="3"/>', "version must be 4"),
        ("<graphml/>", "not a SimGrid platform"),
        ("", "empty"),
    ],
)
def test_invalid_documents(tmp_path, text, message):
    (tmp_path / "bad.xml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_platform(tmp_path / "bad.xml")


def test_predefined_entities_are_accepted(tmp_path):
    platform_xml = "<!-- &a; --><?note &b; ?>" + make_zone("None", "<![CDATA[&c;]]>", make_hosts(["R&amp;D;&#65;&lt;"]))
    assert load_xml(tmp_path, platform_xml).hosts == ["R&D;A<"]


def test_hosts_are_sorted_across_zones_as_in_simgrid(tmp_path):
    zone_xml = make_zone("Full", make_cluster(2, id="y", prefix="z"), make_cluster(2, radical="9-10"))
    assert load_xml(tmp_path, zone_xml).hosts == ["n10", "n9", "z0", "z1"]


def test_doctype_is_not_read(tmp_path):
    (tmp_path / "local.dtd").write_text("not a DTD")
    path = write_platform(tmp_path, make_cluster(2))
    path.write_text(path.read_text().replace(XML_HEADER.split('"')[3], str(tmp_path / "local.dtd")))
    assert load_platform(path).hosts == ["n0", "n1"]


def load_with_options(directory, *options):
    config_xml = "".join(f'<config><prop id="{name}" value="{value}"/></config>' for name, value in options)
    return load_xml(directory, config_xml + make_cluster(2, lat="1ms"))


@pytest.mark.parametrize(
    "option",
    [("network/model", "LV08"), ("network/bandwidth-factor", "0.5"), ("network/crosstraffic", "1")],
    ids=lambda option: option[0],
)
def test_unsupported_transfer_model_is_rejected(tmp_path, option):
    platform = load_with_options(tmp_path, option)
    for model in (platform, FlowModel(platform)):
        with pytest.raises(ConfigError, match=rf"line 4: .*{option[0]}.* is not modelled for transfers"):
            model.transfer_times([("n0", "n1", 1000)])
    # SimGrid's L07 model ignores the option.
    assert platform.parallel_task(transfers=[("n0", "n1", 1000)]).latency == 0.002


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (("host/solver", "bmf"), "not modelled for parallel tasks"),
        (("plugin", "host_dvfs"), "plugin 'host_dvfs' is not modelled"),
        (("network/TCP-gama", "1"), "Did you mean 'network/TCP-gamma'"),
    ],
)
def test_unsupported_option_is_rejected(tmp_path, option, message):
    with pytest.raises(ConfigError, match=message):
        load_with_options(tmp_path, option).parallel_task()


def test_first_tcp_window_option_limits_transfers(tmp_path):
    options = (
        ("network/TCP-gamma", "1e6"),
        ("network/TCP-gamma", "0"),
        ("network/latency-factor", "1.0"),
        ("tracing", "1"),
    )
    platform = load_with_options(tmp_path, *options)
    for model in (platform, FlowModel(platform)):
        assert model.transfer_times([("n0", "n1", 10**9)]) == pytest.approx([4.002])
