"""The Conan 2 recipe of the C++ library: `conan create . -s compiler.cppstd=20`."""

import re
from pathlib import Path
from typing import Any

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.build import check_min_cppstd
from conan.tools.files import copy


class Calibrant(ConanFile):
    name = "calibrant"
    description = "Calibrated advantages for reinforcement learning"
    license = "MIT"
    topics = ("reinforcement-learning", "header-only")
    package_type = "header-library"
    implements = ("auto_header_only",)
    settings: Any = ("os", "compiler")  # Conan replaces the names with their values
    exports_sources = ("include/*", "LICENSE")
    no_copy_source = True

    def set_version(self) -> None:
        header = Path(self.recipe_folder, "include/calibrant/version.hpp").read_text()
        self.version = ".".join(re.findall(r"#define CALIBRANT_VERSION_\w+ (\d+)", header))

    def validate(self) -> None:
        if self.settings.os == "Windows":
            raise ConanInvalidConfiguration("calibrant needs GCC or Clang on a POSIX system")
        check_min_cppstd(self, 20)

    def package(self) -> None:
        copy(self, "include/*", self.source_folder, self.package_folder)
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder, "licenses"))

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        self.cpp_info.system_libs = ["pthread"]
        # A later release keeps every program of an earlier one working.
        self.cpp_info.set_property("cmake_config_version_compat", "AnyNewerVersion")
