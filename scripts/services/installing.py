"""Programs that are not on the PATH are installed into `.services`, from their usual registries."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scripts.services.processes import quietly

FOLDER = Path(os.environ.get("TEST_SERVICES") or Path(__file__).parents[2] / ".services")
# The versions that go with the Hadoop in PySpark 4.3.
_SPARK_S3 = (
    "org.apache.hadoop:hadoop-aws:3.5.0",
    "software.amazon.awssdk:bundle:2.35.4",
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
)


def program(name: str, package: str) -> Path:
    found = shutil.which(name)
    return Path(found).resolve() if found else conda_program(name, package)


def conda_program(name: str, package: str, version: str = "") -> Path:
    own = FOLDER / package / "bin" / name
    if not own.exists():
        if not shutil.which("micromamba"):
            sys.exit(f"`{name}{version}` is missing. Put it on the PATH, or install micromamba to fetch it.")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(FOLDER / package)]
        source = ["--override-channels", "--channel", "conda-forge", package + version]
        subprocess.run([*create, *source], check=True)
    return own


def node_program(oldest: int) -> Path:
    found = shutil.which("node")
    if found and int(subprocess.check_output([found, "--version"])[1:].split(b".")[0]) >= oldest:
        return Path(found)
    return conda_program("node", "nodejs", f">={oldest}").absolute()


def debian_program(name: str, package: str) -> Path:
    """Unpacked and not installed, which needs no root and starts no service."""
    own = FOLDER / package / "bin" / name
    if found := shutil.which(name):
        return Path(found).resolve()
    if not own.exists():
        if not shutil.which("apt-get"):
            sys.exit(f"`{name}` is missing. Put it on the PATH.")
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
            quietly(["dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), Path(scratch, "files")])
            shutil.copytree(Path(scratch, "files/usr/bin"), own.parent, dirs_exist_ok=True)
    return own


def npm_package(node: Path, name: str, version: str) -> Path:
    """Install it without running its scripts, and give its folder."""
    home = FOLDER.absolute() / name
    installed = home / "installed.txt"
    if not installed.exists() or installed.read_text() != version:
        home.mkdir(exist_ok=True)
        switches = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error", "--prefix", str(home)]
        with_node = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(["npm", "install", *switches, f"{name}@{version}"], check=True, env=with_node)
        installed.write_text(version)
    return home / "node_modules" / name


def maven_jars(name: str, artifacts: Sequence[str], versions_from: str | None = None) -> Path:
    """A folder with these artifacts and all that they need, in the versions that the given POM sets."""
    if found := jars_of(name, artifacts):
        return found
    home = FOLDER.absolute() / name
    if not shutil.which("mvn"):
        sys.exit(f"`mvn` is missing. Install Maven and Java 17 or later, which {name} needs.")
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    named = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    needs = "".join(f"<dependency>{named.format(*each.split(':'))}</dependency>" for each in artifacts)
    own = "<modelVersion>4.0.0</modelVersion>" + named.format("tests", name, 1)
    if versions_from:
        pom = named.format(*versions_from.split(":")) + "<type>pom</type><scope>import</scope>"
        imported = f"<dependencies><dependency>{pom}</dependency></dependencies>"
        own += f"<dependencyManagement>{imported}</dependencyManagement>"
    (home / "pom.xml").write_text(f"<project>{own}<dependencies>{needs}</dependencies></project>")
    copy = ["dependency:copy-dependencies", "-DoutputDirectory=lib", "-DincludeScope=runtime"]
    subprocess.run(["mvn", "--quiet", "--batch-mode", *copy], check=True, cwd=home)
    (home / "installed.txt").write_text("\n".join(artifacts))
    return home / "lib"


def jars_of(name: str, artifacts: Sequence[str]) -> Path | None:
    """That folder, if `maven_jars` has filled it."""
    installed = FOLDER.absolute() / name / "installed.txt"
    is_filled = installed.exists() and installed.read_text().split() == list(artifacts)
    return installed.with_name("lib") if is_filled else None


def fetch_jars(artifacts: Sequence[str], folder: Path) -> None:
    """Those that the folder lacks, without what they need."""
    for artifact in artifacts:
        _, name, version = artifact.split(":")
        if not (folder / f"{name}-{version}.jar").exists():
            copy = ["dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}"]
            subprocess.run(["mvn", "--quiet", "--batch-mode", *copy], check=True, cwd=FOLDER)


def install_spacy_model() -> None:
    if not spacy_model() and shutil.which("micromamba"):
        create = ["micromamba", "create", "--yes", "--quiet", "--no-deps", "--prefix", str(FOLDER / "spacy")]
        source = ["--override-channels", "--channel", "conda-forge", "spacy-model-en_core_web_sm"]
        subprocess.run([*create, *source], check=True)


def spacy_model() -> Path | None:
    """The folder of the model that Presidio's tests use."""
    return next((FOLDER / "spacy").glob("**/en_core_web_sm/en_core_web_sm-*"), None)


def install_spark_s3_jars() -> None:
    if not spark_s3_jars() and shutil.which("mvn"):
        fetch_jars(_SPARK_S3, FOLDER.absolute() / "spark-s3")


def spark_s3_jars() -> list[Path]:
    """What Spark needs to reach S3: all of it, or nothing."""
    jars = sorted((FOLDER / "spark-s3").glob("*.jar"))
    return jars if len(jars) == len(_SPARK_S3) else []
