"""The top level of the repository is the package, which setup.cfg's `find:` cannot express. All else is there."""

from setuptools import find_packages, setup

setup(packages=["unraster", *(f"unraster.{name}" for name in find_packages())])
