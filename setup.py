"""Compiles the packet path with mypyc. On failure, installs the package uncompiled and records the reason."""

import compileall
import gc
import json
import os
import re
import shutil
import sysconfig
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

ROOT = Path("merlinpy")
SOURCES = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in sorted(ROOT.rglob("*.py"))}
# The modules on the packet path are those that use mypyc's native integers.
MODULES = [name for name, text in SOURCES.items() if b"\nfrom mypy_extensions " in text]
# CHECKSUMS also covers modules with Final constants, because mypyc inlines their values.
CHECKSUMS = {name: zlib.crc32(text) for name, text in SOURCES.items() if name in MODULES or b": Final" in text}
OPT_LEVEL = os.environ.get("MYPYC_OPT_LEVEL", "3")
DEBUG_LEVEL = os.environ.get("MYPYC_DEBUG_LEVEL", "0")
C_FLAGS = [
    "-pipe",
    "-DNDEBUG",
    "-ffp-contract=off",  # fused multiply-adds would round differently from the uncompiled engine
    "-Wno-error",
    "-Wno-all",
    "-Werror=implicit-function-declaration",  # as in GCC 14 and Clang. A tier's file would lack a declaration.
    "-Wno-misleading-indentation",  # GCC spends minutes on this check in the large generated C file
]
# Calls are a third of the packet path's instructions, and mypyc's error handling makes every function too large for
# automatic inlining. These methods inline all their callees, except each other and those that match SLOW_CALLS.
INLINE_ROOTS = """
    WindowScheduler._run_due_queues EventQueue._run_events EventQueue.send_packet
    LinkLayer.step_port LinkLayer.enqueue_packet LinkLayer._deliver_to_sink LinkLayer._deliver_to_object
    LinkLayer._dequeue_from_channels LinkLayer._send_credit_to_busy_entry LinkLayer._block_port
    LinkLayer._record_expiry LinkLayer._record_transmission
    Pipeline.run_queue Pipeline.prefetch_queue Pipeline._prefetch_window Pipeline._run_sources Pipeline._call_arbiter
    Pipeline._empty_calendar Crossbar._move_packet Crossbar._recheck_output_space Crossbar._deny_candidate
    Crossbar._promote_next_packet InputQueues._call_route InputQueues._call_inject
    RoundRobinArbiter.arbitrate Routing.queue_length Routing.free_space
    StoredPaths.count_paths StoredPaths.select_path StoredPaths.draw_path AnyRouting._follow_packed_route
    DestTagRouter.admit_packet DistanceTable.find_minimal_arcs FirstShortestPaths.trace_path
    AnyRouting.route AnyRouting._get_packed_route DragonflyRouting._select_output FatTreeRouting._select_output
    DimensionOrderRouting._select_output Ugal.choose_path
    LinkControl.send LinkControl.space_to_send
    LinkControl.recv LinkControl._handle_arrival OfferedLoad._send_due Injector.send_packets Injector._prepare_batch
    Injector.load_state SourceRouting.process_outgoing MeasurementSink.consume_packet Uniform.next_target
    BoundaryLinks._deliver_messages ReorderLinkControl.send ReorderLinkControl.recv
    DelayBucketQueue.run Forwarder.handle_arrival Egress.receive_frame
    Egress.send_until Egress._admit_frame Egress._admit_or_trim Egress._send_next_frame Egress._drop_arrival
    Transmitter._recall_frame DelayBucketQueue.add_ordered_event DelayBucketQueue.insert_event
    OrderedEventHeap.push_event Mailbox._append_slot NetworkEvents._run_switches NetworkEvents._sort_group
    ClosRouting.route_by_hash
    Flow.send Uet.send_next Uet.receive_feedback UetReceiver.receive
""".split()  # noqa: SIM905
# These rare paths are kept out of the methods above.
SLOW_PATHS = """
    BlockPool.grow_block PacketTable._grow_table PacketTable.get_request PacketTable.take_request
    PacketTable._attach_view OutputQueues._scan_channels LinkLayer._dequeue_by_policy
    Crossbar._trace_and_check_failure
    Crossbar._notify_move Crossbar.count_stalls InputQueues._count_head InputQueues._notify_arrival
    Pipeline._stop_at_timer Pipeline._poll_long_links Injector._make_request Injector._add_request
    FixedPaths._pack_only_path AnyRouting._resolve_path AnyRouting._reconsider_path AnyRouting._select_repair_port
    Routing._count_remote_flits Routing._find_port_row Crossbar._grant_marked_candidate Crossbar.mark_candidates
    Crossbar.deny_marked_candidates StoredPaths._add_row DistanceTable._search_batch DistanceTable._store_rows
    NextHopTable._compute_column RouterGraph._create_distances DestTagRouter._choose_nonminimal_route
""".split()  # noqa: SIM905
# These functions, and the methods of these classes, index only the engine's own tables, with offsets that it has made
# or validated. Checking them would be a third of a hop's instructions, so only an unoptimised build does.
UNCHECKED_FUNCTIONS = re.compile(
    "___(BlockPool|Mailboxes|NextEventTable|PacketTable|PortTable|RankedList|RouterTable|TickCalendar)___"
    "|___(store_unchecked|add_unchecked|_twist_state|_filter_arcs|get_residue)$"
)
# Most of the generated C is not on the packet path, and optimising it would double the build's time. COLD_FUNCTIONS run
# once, or are the Python wrappers of private members. The other wrappers are warm, and so are SET_UP_FUNCTIONS that
# have SLOW_CALLS, unless they also index a vec.
COLD_FUNCTIONS = re.compile(
    r"___top_level__$|_(vtable|coroutine)_setup$|^CPy(Exec|Init|Globals)|^exec_|^PyInit|^CPyPy_.*[^_]____[a-z]"
    r"|^(?!CPy)\w+_[gs]et__|_clear_on_completion$"
)
HOT_FUNCTIONS = re.compile(r"^CPyD(ef|under)_|_dealloc$")
SET_UP_FUNCTIONS = re.compile(
    "___(_*(init|negotiate|open|validate|wire|make|create|build|list|describe|format|load|write|export|merge|print"
    "|attach|parse)_|(finish|setup|waiting_for|get_vc_counts|get_results|throw|close)$)"
)
C_FUNCTION = re.compile(
    r"^(?P<signature>(?:__attribute__\(\(.*?\)\) )?\w[\w *]*[ *\n](?P<name>\w+)\(.*\))\s*{\n(?:[^}\n].*\n|\n)*}\n",
    re.MULTILINE,
)
TRACEBACK_CALL = re.compile(r'CPy_AddTraceback\(("[^"]*"), ("[^"]*"), (-?\d+), (\w+)\)')
BOUNDS_CHECK = re.compile(r"(< \(uint64_t\)\w+;\n    if \()(\w+)\)")
PREFETCH_FUNCTION = re.compile(r"CPyDef_\w+___prefetch_element\(.*{\n")
INDEX_ERROR = "PyErr_SetNone(PyExc_IndexError);"
CALLEE = re.compile(r"\b(\w+)\(")
NEVER_RAISING = re.compile(r"(un)?likely|CPy_(AddTraceback|Unreachable)|PyErr_Occurred|\w+_(INC|DEC)REF\w*|\w+_DecRef")
ERROR_CHECK = re.compile(r"((\w+) = (CPyDef_\w+)\(.*\);\n(?:.*DECREF.*\n)*    \w+ = )\2 == -113;")
SLOW_CALLS = re.compile("PyObject_Vectorcall|CPyStr_Build|PyList_New|CPyDict_|CPyObject_GetAttr")
# Marking these functions as cold moves all error handling out of the packet path.
ERROR_CALLS = ["CPy_AddTraceback", "CPy_TypeErrorTraceback", "CPy_AttributeError", "PyErr_SetNone", "PyErr_SetString"]


# Inlining these macros is a large part of the time to compile a function.
OUT_OF_LINE_MACROS = {
    "CPy_DECREF": "CPy_DecRef((PyObject *)(x))",
    "CPy_DECREF_NO_IMM": "CPy_DecRef((PyObject *)(x))",
    "CPy_INCREF": "Py_IncRef((PyObject *)(x))",
    "Py_DECREF": "CPy_DecRef((PyObject *)(x))",
    "Py_TYPE": "((PyObject *)(x))->ob_type",
    "likely": "(x)",
    "unlikely": "(x)",
}


class Tier(StrEnum):
    """A C file of functions with one optimisation level."""

    HOT = "hot"
    WARM = "warm"
    COLD = "cold"


# Link-time optimisation spreads the hot functions over all cores.
TIER_FLAGS = {Tier.HOT: [f"-O{OPT_LEVEL}", "-flto=auto"], Tier.WARM: ["-Og"], Tier.COLD: ["-O0"]}


class CompileEngine(build_ext):
    def build_extension(self, ext: Extension) -> None:
        """Compile the tiers' files in parallel, and link them."""

        def compile_tier(tier: Tier, source: str) -> list[str]:
            flags = [*ext.extra_compile_args, *C_FLAGS, *TIER_FLAGS[tier if OPT_LEVEL != "0" else Tier.COLD]]
            return self.compiler.compile([source], self.build_temp, include_dirs=ext.include_dirs, extra_postargs=flags)

        with ThreadPoolExecutor() as pool:
            objects = [name for names in pool.map(compile_tier, Tier, ext.sources) for name in names]
        flags = [*C_FLAGS, *TIER_FLAGS[Tier.HOT]]
        self.compiler.link_shared_object(objects, self.get_ext_fullpath(ext.name), extra_postargs=flags)


class BuildEngine(build_ext):
    """Compiles the engine unless the existing build is current, and writes `_build.json` for `merlinpy.compiled`."""

    def run(self) -> None:
        self.extensions = []
        directory = ROOT if self.inplace or self.editable_mode else Path(self.build_lib, ROOT)
        directory.mkdir(parents=True, exist_ok=True)
        if directory is ROOT:  # pip byte-compiles other installs, and Python's bytecode cache may be disabled
            compileall.compile_dir(ROOT, quiet=2)
        file = directory / "_build.json"
        previous = json.loads(file.read_bytes()) if file.exists() else {}
        record: dict[str, Any] = {"checksums": CHECKSUMS, "modules": MODULES, "tools": list_tool_versions()}
        record["suffix"] = sysconfig.get_config_var("EXT_SUFFIX")
        if (record | {"binaries": list_binaries(directory)}).items() <= previous.items() and not self.force:
            return
        file.unlink(missing_ok=True)
        remove_binaries(directory)
        extension, record["unmatched_hints"] = generate_extension()  # a test asserts an empty list
        self.distribution.ext_modules = [extension]
        command = CompileEngine(self.distribution)
        command.build_lib, command.build_temp, command.inplace = self.build_lib, self.build_temp, directory is ROOT
        command.force = True
        command.ensure_finalized()
        try:
            command.run()
            record["binaries"] = list_binaries(directory)
        except (BaseError, CCompilerError, OSError) as error:
            compiler = getattr(command.compiler, "compiler_so", ["cl"])[0]
            cause = "the C compiler failed" if shutil.which(compiler) else f"no C compiler ({compiler}) was found"
            record = {"failure": f"{cause} when merlinpy was installed"}
            self.warn(f"{record['failure']}, so runs will be slow: {error}")
            remove_binaries(directory)
        file.write_text(json.dumps(record))


def list_tool_versions() -> list[object]:
    """Return the tool versions and settings that the binaries depend on."""
    setup_checksum = zlib.crc32(Path(__file__).read_bytes())
    settings = [OPT_LEVEL, DEBUG_LEVEL, os.environ.get("CC"), os.environ.get("CFLAGS")]
    return [version("mypy"), version("librt"), setup_checksum, *settings]


def list_binaries(directory: Path) -> list[str]:
    return sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.suffix in (".so", ".pyd")
    )


def remove_binaries(directory: Path) -> None:
    """Remove the binaries of earlier builds."""
    for name in list_binaries(directory):
        (directory / name).unlink()


def select_tier(name: str, definition: str) -> Tier:
    """Return the tier of the C function `name`."""
    if COLD_FUNCTIONS.search(name):
        return Tier.COLD
    if SET_UP_FUNCTIONS.search(name) and SLOW_CALLS.search(definition):
        indexes_vec = "PyExc_IndexError" in definition and not name.endswith("__init__")
        return Tier.HOT if indexes_vec else Tier.WARM
    return Tier.HOT if HOT_FUNCTIONS.search(name) else Tier.WARM


def remove_checks(text: str) -> str:
    """Remove the bounds checks of UNCHECKED_FUNCTIONS, and the test after each function that cannot raise."""
    callees: dict[str, set[str]] = {}

    def remove_bounds_checks(function: re.Match[str]) -> str:
        definition = function[0]
        if function["name"].startswith("CPyDef_"):
            if UNCHECKED_FUNCTIONS.search(function["name"]):
                definition = BOUNDS_CHECK.sub(r"\g<1>1)", definition).replace(INDEX_ERROR, "")
            names = set(CALLEE.findall(definition, len(function["signature"])))
            callees[function["name"]] = {name for name in names if not NEVER_RAISING.fullmatch(name)}
        return definition

    text = C_FUNCTION.sub(remove_bounds_checks, text)
    while raising_names := [name for name, names in callees.items() if not names <= callees.keys()]:
        for name in raising_names:
            del callees[name]
    return ERROR_CHECK.sub(lambda check: f"{check[1]}0;" if check[3] in callees else check[0], text)


def add_hints(generated_file: Path) -> list[str]:
    """Add inlining and branch hints to mypyc's C file, and return the hints that did not match exactly as intended."""
    suffixes = {"___" + name.replace(".", "___"): name for name in INLINE_ROOTS + SLOW_PATHS}
    match_counts = Counter(SLOW_CALLS=0)

    def add_attributes(function: re.Match[str]) -> str:
        if not function["name"].startswith("CPyDef_"):
            return function[0]
        if root := next((name for suffix, name in suffixes.items() if function["name"].endswith(suffix)), None):
            match_counts[root] += 1
            return f"__attribute__(({'flatten, ' * (root in INLINE_ROOTS)}noinline)) {function[0]}"
        if SLOW_CALLS.search(function[0]):
            match_counts["SLOW_CALLS"] += 1
            return f"__attribute__((noinline)) {function[0]}"
        return function[0]

    text = generated_file.read_text("utf-8").replace("\nstatic ", "\n")
    text = C_FUNCTION.sub(add_attributes, text if OPT_LEVEL == "0" else remove_checks(text))
    text, match_counts["prefetch"] = PREFETCH_FUNCTION.subn(
        r"\g<0>    __builtin_prefetch(cpy_r_vector.items + cpy_r_index);\n", text
    )
    text, match_counts["bounds checks"] = BOUNDS_CHECK.subn(r"\1likely(\2))", text)
    generated_file.write_text(text, "utf-8")
    return [
        *(name for name in suffixes.values() if match_counts[name] != 1),
        *(name for name, count in match_counts.items() if not count),
        *(name for name in ERROR_CALLS if f"{name}(" not in text),
    ]


def split_into_tiers(generated_file: Path) -> list[str]:
    """Write the functions of mypyc's C file to one file for each tier, and return their paths in the order of `Tier`.

    The hot file also gets mypyc's runtime library, and the cold one all data.
    """
    text = generated_file.read_text("utf-8")
    runtime, own_headers, text = re.split(r'(#include "__native.*\n#include "__native.*\n)', text, maxsplit=1)
    runtime_headers = "".join(
        f"#include <{name}.h>\n" for name in re.findall(r"#include <(.*(?:_api|_extra_ops))\.c>", runtime)
    )
    declarations = [f"extern {line}\n" for line in re.findall(r"^CPyVTableItem \w+\[\d+\];", text, re.MULTILINE)]
    definitions: dict[Tier, list[str]] = {tier: [] for tier in Tier}
    traceback_functions: dict[tuple[str, str], str] = {}

    def shorten_traceback_call(call: re.Match[str]) -> str:
        """Call a function of the module's own instead, which saves two arguments in each error path."""
        path, function_name, line, globals_name = call.groups()
        if not (name := traceback_functions.get((path, globals_name))):
            name = traceback_functions[path, globals_name] = f"add_traceback{len(traceback_functions)}"
            signature = f"__attribute__((cold)) void {name}(const char *name, int line)"
            declarations.append(f"{signature};\n")
            definitions[Tier.COLD].append(f"{signature} {{ CPy_AddTraceback({path}, name, line, {globals_name}); }}\n")
        return f"{name}({function_name}, {line})"

    def move_function(function: re.Match[str]) -> str:
        name = function["name"]
        if name.startswith("CPyPy_") and name.endswith("_glue"):  # never called
            return ""
        if name.startswith("CPyInit_"):  # `merlinpy.compiled` loads a module through this symbol
            definitions[Tier.COLD].append(f"PyMODINIT_FUNC {name[1:]}(void) {{ return {name}(); }}\n")
        tier = select_tier(name, function[0])
        if tier is not Tier.COLD or name.endswith("_clear_on_completion"):  # which mypyc's header omits
            declarations.append(f"{function['signature']};\n")
        if tier is Tier.COLD:
            return function[0]
        definitions[tier].append(function[0])
        return ""

    text = C_FUNCTION.sub(move_function, TRACEBACK_CALL.sub(shorten_traceback_call, text))
    definitions[Tier.COLD].insert(0, text)
    paths = []
    for tier in Tier:
        parts = ["#include <Python.h>\n#include <CPy.h>\n"]
        parts += [f"__attribute__((cold, noinline)) __typeof__({name}) {name};\n" for name in ERROR_CALLS]
        parts += [runtime if tier is Tier.HOT else "", runtime_headers, "#pragma GCC visibility push(hidden)\n"]
        parts += [own_headers, *declarations, "#pragma GCC visibility pop\n"]
        if tier is not Tier.HOT or OPT_LEVEL == "0":
            parts += [f"#undef {name}\n#define {name}(x) {value}\n" for name, value in OUT_OF_LINE_MACROS.items()]
        path = generated_file.with_name(f"{tier}.c")
        path.write_text("".join(parts + definitions[tier]), "utf-8")
        paths.append(str(path))
    return paths


def generate_extension() -> tuple[Extension, list[str]]:
    """Run mypyc, and return the engine's shared library and the unmatched hints."""
    from mypyc.build import mypycify

    gc.disable()  # mypyc creates millions of long-lived objects
    paths = [str(ROOT / name) for name in MODULES]
    # Only the interpreted modules import other libraries.
    flags = ["--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    # The other extensions are a stub for each module, which `merlinpy.compiled` makes unnecessary.
    library = mypycify([*flags, *paths], group_name="merlinpy._engine", opt_level=OPT_LEVEL, debug_level=DEBUG_LEVEL)[0]
    generated_file = Path(library.sources[0])
    unmatched_hints = add_hints(generated_file)
    library.sources = split_into_tiers(generated_file)
    return library, unmatched_hints


# pip runs this file several times, and mypyc is slow. The empty extension only makes setuptools call BuildEngine.
setup(ext_modules=[Extension("merlinpy._engine__mypyc", [])], cmdclass={"build_ext": BuildEngine})
