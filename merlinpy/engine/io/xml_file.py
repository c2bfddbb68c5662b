"""Reads untrusted XML: no external resource is fetched and no entity is expanded."""

import contextlib
import os
import re
from typing import NoReturn
from xml.parsers import expat

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.input import READ_ERRORS, open_binary

_CUSTOM_ENTITY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)([^#;&]+);")


class XmlReader:
    """A subclass sets the handlers of `expat` that it needs."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.expat = expat.ParserCreate()  # without a handler for external entities, it fetches nothing
        self.expat.buffer_text = True
        self.expat.EntityDeclHandler = self.expat.SkippedEntityHandler = self._reject_entity
        self.expat.AttlistDeclHandler = self._check_attribute_default
        self.expat.NotStandaloneHandler = self._handle_external_doctype
        self._skips_entities = self._has_ampersand = False

    def read_file(self, file_type: str, max_bytes: int) -> None:
        try:
            self._feed_parser(max_bytes)
            if self._skips_entities and self._has_ampersand:
                _EntityFinder(self.path)._feed_parser(max_bytes)
        except ConfigError:
            raise
        except READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or error
            raise ConfigError(f"cannot read the {file_type} {self.path}: {cause}.") from None
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise ConfigError(f"{self.path} is not well-formed XML: {error}.") from None

    def _feed_parser(self, max_bytes: int) -> None:
        size_error = ConfigError(f"{self.path} is larger than the limit of {max_bytes >> 20} MiB.")
        if os.path.getsize(self.path) > max_bytes:
            raise size_error
        with open_binary(self.path) as file:
            byte_count = 0
            while block := file.read(1 << 20):
                byte_count += len(block)
                if byte_count > max_bytes:
                    raise size_error
                self._has_ampersand |= b"&" in block
                self.expat.Parse(block, False)
        if not byte_count:
            raise ConfigError(f"{self.path} is empty.")
        self.expat.Parse(b"", True)

    def raise_error_at(self, line: int, message: str) -> NoReturn:
        raise ConfigError(f"{self.path}, line {line}: {message}")

    def raise_error(self, message: str) -> NoReturn:
        self.raise_error_at(self.expat.CurrentLineNumber, message)

    def _handle_external_doctype(self) -> bool:
        self._skips_entities = True
        return True

    def _reject_entity(self, name: str, *_: object) -> None:
        self.raise_error(f"the entity {name!r} depends on the DOCTYPE, and is never expanded. Inline its text.")

    def _check_attribute_default(self, element: str, name: str, _: object, default: str | None, *__: object) -> None:
        if default is not None:
            self.raise_error(f"the DOCTYPE gives <{element}> a default {name!r}, which is never applied. Inline it.")


class _EntityFinder(XmlReader):
    """Detects entity references, which expat silently drops from attributes when there is an external DOCTYPE."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.expat.DefaultHandler = self._scan_markup
        for event_name in ("Comment", "CharacterData", "ProcessingInstruction", "StartDoctypeDecl"):
            setattr(self.expat, f"{event_name}Handler", lambda *_: None)

    def _scan_markup(self, text: str) -> None:
        if match := _CUSTOM_ENTITY.search(text):
            self._reject_entity(match[1])


class _RootFoundError(ConfigError):
    """Stops parsing at the root element."""


def read_root_tag(path: str) -> str:
    """Return the tag of the file's root element, or an empty string if it cannot be parsed."""
    reader = XmlReader(path)
    tags = []

    def handle_start(name: str, *_: object) -> None:
        tags.append(name)
        raise _RootFoundError

    reader.expat.StartElementHandler = reader.expat.StartDoctypeDeclHandler = handle_start
    with contextlib.suppress(ConfigError):
        reader.read_file("file", 1 << 40)
    return tags[0] if tags else ""
