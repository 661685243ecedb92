"""Install `wrappers/` and `baselines/` under `gym_atlas`: other projects use those two names."""

from setuptools import find_packages, setup

PACKAGE_DIRECTORIES = {
    "gym_atlas": "gym_atlas",
    "gym_atlas.wrappers": "wrappers",
    "gym_atlas.baselines": "baselines",
}

setup(
    package_dir=PACKAGE_DIRECTORIES,
    packages=[
        name
        for package, directory in PACKAGE_DIRECTORIES.items()
        for name in [package, *(f"{package}.{child}" for child in find_packages(directory))]
    ],
    package_data={"gym_atlas": ["py.typed"], "": ["*.yaml", "*.lark", "*.npz"]},
)
