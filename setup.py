from setuptools import find_packages, setup

# patterns/ is installed inside the package: users have folders of that name.
setup(
    packages=[*find_packages(include=["rewriter", "rewriter.*"]), "rewriter._builtin"],
    package_dir={"rewriter": "rewriter", "rewriter._builtin": "patterns"},
)
