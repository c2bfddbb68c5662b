"""The profiles of a platform's hosts and links, and their values at a time."""

import os
from collections.abc import Callable, Iterable

from merlinpy.engine.errors import prefix_errors, suggest_name
from merlinpy.engine.flow.profile import Profile
from merlinpy.engine.flow.resource import Link, Resource, Route, Variation
from merlinpy.engine.io.input import read_text
from merlinpy.engine.params import number
from merlinpy.platforms.elements import MAX_BYTES, Element
from merlinpy.platforms.netpoints import NetPoint
from merlinpy.platforms.profile_file import parse_profile

type Subject = NetPoint | Resource

HOST_KINDS, LINK_KINDS = ("HOST_AVAIL", "SPEED"), ("LINK_AVAIL", "BANDWIDTH", "LATENCY")  # of <trace_connect>
_QUANTITIES = {"HOST_AVAIL": "state", "LINK_AVAIL": "state", "availability": "speed"}


class PlatformProfiles:
    """Each dict maps a host or link to its profile. A host's processor has the host's speed profile, a factor."""

    def __init__(self) -> None:
        self.state: dict[Subject, Profile] = {}
        self.speed: dict[Subject, Profile] = {}
        self.bandwidth: dict[Subject, Profile] = {}
        self.latency: dict[Subject, Profile] = {}
        self._replacements: dict[tuple[Resource, float], Resource] = {}

    def __bool__(self) -> bool:
        return bool(self.state or self.speed or self.bandwidth or self.latency)

    def create_variation(
        self, subjects: Iterable[Subject], get_timing: Callable[[float], tuple[float, float]]
    ) -> Variation | None:
        """Return the variation of work on `subjects`, or None if none of them has a profile."""
        subjects = list(subjects)
        state_profiles = list({self.state[subject]: None for subject in subjects if subject in self.state})
        resources = [subject for subject in subjects if isinstance(subject, Resource)]
        tables = (self.speed, self.bandwidth, self.latency)
        profiles = list({table[subject]: None for table in tables for subject in resources if subject in table})
        if not (profiles or state_profiles):
            return None
        return Variation(profiles + state_profiles, state_profiles, self._get_resource, get_timing)

    def _get_resource(self, resource: Resource, time: float) -> Resource:
        if resource in self.bandwidth:
            capacity = self.bandwidth[resource].get_value(time, resource.capacity)
        elif resource in self.speed:
            capacity = self.speed[resource].get_value(time, 1.0) * resource.capacity
        else:
            return resource
        return self._replacements.setdefault((resource, capacity), Resource(resource.name, capacity, resource.shared))

    def get_route_latency(self, route: Route, time: float) -> float:
        if not any(link in self.latency for link in route.hops):
            return route.latency
        extra_latency = max(0.0, route.latency - sum(link.latency for link in route.hops))  # Vivaldi's
        return extra_latency + sum(self._get_link_latency(link, time) for link in route.hops)

    def _get_link_latency(self, link: Link, time: float) -> float:
        return self.latency[link].get_value(time, link.latency) if link in self.latency else link.latency


class ProfileLoader:
    """Files are relative to the platform file, to the directory of its `path` option, or to the working directory."""

    def __init__(self, platform_path: str, search_path: str) -> None:
        self.profiles = PlatformProfiles()
        platform_directory = os.path.dirname(platform_path)
        self._directories = [platform_directory, os.path.join(platform_directory, search_path), search_path, ""]
        self._files: dict[str, Profile] = {}
        self._traces: dict[str, Profile] = {}

    def load_attributes(self, element: Element, subjects: Iterable[Subject]) -> None:
        """Give `subjects` the profiles that the `*_file` attributes of `element` name."""
        for attribute, file_name in element.attributes.items():
            if attribute.endswith("_file") and file_name:
                self._attach_profile(attribute.removesuffix("_file"), self._load_file(element, file_name), subjects)

    def load_trace(self, element: Element) -> None:
        name = element.attributes["id"]
        if name in self._traces:
            element.raise_error("this trace is declared twice.")
        if file_name := element.attributes.get("file"):
            self._traces[name] = self._load_file(element, file_name)
        else:
            period = element.parse_attribute("periodicity", number, "0")
            self._traces[name] = parse_profile(name, "".join(element.text), element.path, element.line, period)

    def connect_trace(self, element: Element, kind: str, subjects: Iterable[Subject]) -> None:
        name = element.attributes["trace"]
        if name not in self._traces:
            element.raise_error(f"there is no trace {name!r}. {suggest_name(name, self._traces)}")
        self._attach_profile(kind, self._traces[name], subjects)

    def _attach_profile(self, kind: str, profile: Profile, subjects: Iterable[Subject]) -> None:
        getattr(self.profiles, _QUANTITIES.get(kind, kind.lower())).update(dict.fromkeys(subjects, profile))

    def _load_file(self, element: Element, file_name: str) -> Profile:
        if file_name not in self._files:
            paths = [os.path.join(directory, file_name) for directory in self._directories]
            path = next(filter(os.path.isfile, paths), None)
            if path is None:
                element.raise_error(f"there is no profile {file_name} beside the platform or in the working directory.")
            with prefix_errors(element.location):
                self._files[file_name] = parse_profile(file_name, read_text(path, MAX_BYTES), path)
        return self._files[file_name]
