# Written by scripts/table_types.py from matrices/schema/.
# ruff: noqa: E501, UP013
# fmt: off
from pathlib import Path
from typing import Any, Literal, overload

from typing_extensions import NotRequired, TypedDict

MATRICES: Path

AcceleratorsCudaDriversRow = TypedDict("AcceleratorsCudaDriversRow", {"cuda": str, "linux": str, "windows": str, "source": list[str]})
AcceleratorsCudaBranches = TypedDict("AcceleratorsCudaBranches", {"first": dict[str, str], "source": list[str]})
AcceleratorsNvidiaGenerationsRow = TypedDict("AcceleratorsNvidiaGenerationsRow", {"name": str, "capability": list[str], "first_driver": str, "open_module": Literal["required", "supported", "unsupported"], "source": list[str], "last_driver": NotRequired[str], "last_number": NotRequired[str]})
AcceleratorsNvidiaFeaturesRow = TypedDict("AcceleratorsNvidiaFeaturesRow", {"feature": str, "capability": str, "limit": str, "source": list[str]})
AcceleratorsJetson = TypedDict("AcceleratorsJetson", {"capabilities": list[str], "drivers": NotRequired[dict[str, str]], "source": list[str]})
AcceleratorsAmdOverridesRow = TypedDict("AcceleratorsAmdOverridesRow", {"targets": list[str], "unplanned": NotRequired[Literal[True]], "runs_as": str, "value": str, "source": list[str]})
AcceleratorsIntelXpu = TypedDict("AcceleratorsIntelXpu", {"names": str, "source": list[str]})
AcceleratorsMpsRow = TypedDict("AcceleratorsMpsRow", {"torch": list[str | None], "macos": str, "source": list[str]})
AcceleratorsMpsBfloat16 = TypedDict("AcceleratorsMpsBfloat16", {"limit": str, "torch": str, "macos": str, "source": list[str]})
AcceleratorsMpsRadeon = TypedDict("AcceleratorsMpsRadeon", {"limit": str})
Accelerators = TypedDict("Accelerators", {"sources": dict[str, str], "cuda_drivers": list[AcceleratorsCudaDriversRow], "cuda_branches": AcceleratorsCudaBranches, "nvidia_generations": list[AcceleratorsNvidiaGenerationsRow], "nvidia_features": list[AcceleratorsNvidiaFeaturesRow], "jetson": AcceleratorsJetson, "amd_overrides": list[AcceleratorsAmdOverridesRow], "intel_xpu": AcceleratorsIntelXpu, "mps": list[AcceleratorsMpsRow], "mps_bfloat16": AcceleratorsMpsBfloat16, "mps_radeon": AcceleratorsMpsRadeon})
ApiLibrariesLibrariesRow = TypedDict("ApiLibrariesLibrariesRow", {"since": NotRequired[str], "unread": NotRequired[str], "successors": NotRequired[list[str]], "stand_ins": NotRequired[dict[str, str]], "replaced": NotRequired[dict[str, str]]})
ApiLibraries = TypedDict("ApiLibraries", {"source": str, "libraries": dict[str, ApiLibrariesLibrariesRow]})
ApiOwners = TypedDict("ApiOwners", {"source": str, "libraries": dict[str, str]})
ArchitecturesDecodersRow = TypedDict("ArchitecturesDecodersRow", {"defaults": dict[str, Any], "aliases": NotRequired[dict[str, str]], "fixed": NotRequired[dict[str, Any]], "traits": NotRequired[list[str]], "layer_pattern": NotRequired[list[list[str]]], "mlp_pattern": NotRequired[list[list[str]]], "indexer_pattern": NotRequired[list[list[str]]]})
ArchitecturesWrappersRowTowersRow = TypedDict("ArchitecturesWrappersRowTowersRow", {"keys": list[Any], "defaults": dict[str, Any], "weights": list[float], "when_absent": NotRequired[dict[str, Any]], "optional": NotRequired[bool], "types": NotRequired[list[str]]})
ArchitecturesWrappersRow = TypedDict("ArchitecturesWrappersRow", {"text": str, "tie": Literal["outer", "text", "either", "never"], "tie_default": bool | None, "towers": dict[str, ArchitecturesWrappersRowTowersRow], "any_text": NotRequired[bool], "flat": NotRequired[bool]})
Architectures = TypedDict("Architectures", {"source": str, "same_as": dict[str, str], "decoders": dict[str, ArchitecturesDecodersRow], "wrappers": dict[str, ArchitecturesWrappersRow], "unchecked": dict[str, str]})
BuildsBuildsRow = TypedDict("BuildsBuildsRow", {"build": str, "torch": list[str | None], "platforms": list[Literal["linux-x86_64", "linux-aarch64", "windows-x86_64", "windows-arm64", "macos-arm64", "macos-x86_64"]], "source": list[str], "code": NotRequired[list[str]], "system": NotRequired[str], "pythons": NotRequired[list[str]], "sdk": NotRequired[Literal[True]], "unlisted": NotRequired[bool]})
Builds = TypedDict("Builds", {"index": str, "sources": dict[str, str], "sdk": NotRequired[dict[str, Any]], "triton": NotRequired[list[dict[str, Any]]], "builds": list[BuildsBuildsRow]})
CardSpecs = TypedDict("CardSpecs", {"source": str, "cards": dict[str, dict[str, list[list[Any]]]]})
DistributionsFamiliesRowsRow = TypedDict("DistributionsFamiliesRowsRow", {"family": Literal["immutable", "ubuntu", "debian", "amazon", "rhel", "fedora", "arch", "suse"], "pattern": str})
DistributionsFamilies = TypedDict("DistributionsFamilies", {"source": str, "rows": list[DistributionsFamiliesRowsRow]})
DistributionsLibcRowsRow = TypedDict("DistributionsLibcRowsRow", {"libc": Any, "pattern": str})
DistributionsLibc = TypedDict("DistributionsLibc", {"source": str, "rows": list[DistributionsLibcRowsRow]})
DistributionsMacos = TypedDict("DistributionsMacos", {"source": str, "rows": dict[str, str]})
Distributions = TypedDict("Distributions", {"families": DistributionsFamilies, "libc": DistributionsLibc, "macos": DistributionsMacos})
ErrorsRow = TypedDict("ErrorsRow", {"source": str, "value": Any})
Gguf = TypedDict("Gguf", {"source": str, "tensor_types": dict[str, list[Any]], "file_types": dict[str, str], "architectures": list[str]})
GoodModelsModelsRow = TypedDict("GoodModelsModelsRow", {"name": str, "uses": list[Literal["chat", "code", "vision", "embed", "rerank", "speech"]], "ollama": NotRequired[str], "gated": NotRequired[Literal[True]], "parameters": NotRequired[int], "config": dict[str, Any]})
GoodModels = TypedDict("GoodModels", {"source": str, "models": list[GoodModelsModelsRow]})
GpusRowRowsRow = TypedDict("GpusRowRowsRow", {"pattern": str, "compute_capability": NotRequired[str], "gfx": NotRequired[str], "vram_gb": NotRequired[float]})
GpusRow = TypedDict("GpusRow", {"source": str, "rows": list[GpusRowRowsRow]})
GpusPci = TypedDict("GpusPci", {"source": str, "rows": dict[str, str]})
KnownErrorsErrorsRowChangesRow = TypedDict("KnownErrorsErrorsRowChangesRow", {"install": NotRequired[list[str]], "uninstall": NotRequired[list[str]], "upgrade": NotRequired[bool], "set": NotRequired[dict[str, str | None]]})
KnownErrorsErrorsRow = TypedDict("KnownErrorsErrorsRow", {"shows": list[str], "beside": NotRequired[list[str]], "unless": NotRequired[list[str]], "weight": NotRequired[Literal["hint", "warning", "symptom", "cause"]], "problem": str, "summary": str, "fix": str, "changes": NotRequired[list[KnownErrorsErrorsRowChangesRow]], "commands": NotRequired[list[str]], "code": NotRequired[list[str]]})
KnownErrors = TypedDict("KnownErrors", {"source": str, "errors": list[KnownErrorsErrorsRow]})
KnownPackagesPackagesRow = TypedDict("KnownPackagesPackagesRow", {"imports": NotRequired[list[str]], "misnamed": NotRequired[list[str]], "needs_torch": NotRequired[Literal[True]]})
KnownPackages = TypedDict("KnownPackages", {"source": str, "packages": dict[str, KnownPackagesPackagesRow]})
ModelTypes = TypedDict("ModelTypes", {"source": str, "newest": str, "added": dict[str, str], "last_known_to": dict[str, str], "quant_methods_added": dict[str, str]})
NvidiaCardsRowsRow = TypedDict("NvidiaCardsRowsRow", {"names": list[str], "drivers": list[str]})
NvidiaCards = TypedDict("NvidiaCards", {"source": str, "rows": dict[str, NvidiaCardsRowsRow]})
PackageConflictsConflictsRow = TypedDict("PackageConflictsConflictsRow", {"packages": dict[str, str], "why": str})
PackageConflicts = TypedDict("PackageConflicts", {"date": NotRequired[str], "source": NotRequired[str], "conflicts": list[PackageConflictsConflictsRow]})
PackageRulesOriginsRow = TypedDict("PackageRulesOriginsRow", {"title": str, "address": str, "with_torch": NotRequired[str]})
PackageRulesBuildCompile = TypedDict("PackageRulesBuildCompile", {"minutes": int, "memory_gb": int, "needs": NotRequired[list[str]], "variables": NotRequired[dict[str, str]]})
PackageRulesBuild = TypedDict("PackageRulesBuild", {"origin": NotRequired[str], "versions": NotRequired[str], "accelerators": NotRequired[list[Literal["cpu", "cuda", "rocm", "xpu", "mps"]]], "platforms": NotRequired[list[Literal["linux-x86_64", "linux-aarch64", "windows-x86_64", "windows-arm64", "macos-arm64", "macos-x86_64"]]], "system": NotRequired[str], "pythons": NotRequired[list[str]], "cpu_flag": NotRequired[str], "torch": NotRequired[str], "torch_builds": NotRequired[list[str]], "own_torch": NotRequired[str], "cuda": NotRequired[str], "least_cuda": NotRequired[str], "capability": NotRequired[str], "code": NotRequired[list[str]], "ptx": NotRequired[list[str]], "by_request": NotRequired[Literal[True]], "on_cpu": NotRequired[Literal[True]], "folder": NotRequired[str], "label": NotRequired[str], "extras": NotRequired[list[str]], "from_torch_index": NotRequired[list[str]], "compile": NotRequired[PackageRulesBuildCompile], "note": NotRequired[str], "proof": NotRequired[list[str]], "source": list[str]})
PackageRulesRule = TypedDict("PackageRulesRule", {"oldest": str, "floor": NotRequired[str], "prereleases": NotRequired[Literal[True]], "library": NotRequired[list[str]], "cuda_in_name": NotRequired[str], "native": NotRequired[list[str]], "cuda_problem": NotRequired[str], "own_cuda": NotRequired[Literal[True]], "pinned_by_torch": NotRequired[str], "binds_torch": NotRequired[Literal[True]], "needs_compiler": NotRequired[Literal[True]], "renamed": NotRequired[dict[str, str]], "brings": NotRequired[dict[str, list[str]]], "without_gpu": NotRequired[str], "instead": dict[str, str], "proof": NotRequired[list[str]], "builds": list[PackageRulesBuild]})
PackageRules = TypedDict("PackageRules", {"sources": dict[str, str], "origins": dict[str, PackageRulesOriginsRow], "packages": dict[str, PackageRulesRule], "toolkit": NotRequired[dict[str, Any]]})
PackagesInference = TypedDict("PackagesInference", {"source": str, "modules": list[str]})
PackagesImportedWhileRunningRowsRow = TypedDict("PackagesImportedWhileRunningRowsRow", {"file": str, "has": str, "imports": str})
PackagesImportedWhileRunning = TypedDict("PackagesImportedWhileRunning", {"source": str, "rows": list[PackagesImportedWhileRunningRowsRow]})
PackagesKnownBreaksRowsRow = TypedDict("PackagesKnownBreaksRowsRow", {"package": str, "versions": str, "other": str, "beside": str | None, "stops": str, "error": str, "cures": list[str], "source": NotRequired[str]})
PackagesKnownBreaks = TypedDict("PackagesKnownBreaks", {"source": str, "rows": list[PackagesKnownBreaksRowsRow]})
PackagesNeededInUseRowsRow = TypedDict("PackagesNeededInUseRowsRow", {"package": str, "for": str, "marker": str, "files": list[str]})
PackagesNeededInUse = TypedDict("PackagesNeededInUse", {"source": str, "rows": list[PackagesNeededInUseRowsRow]})
PackagesTools = TypedDict("PackagesTools", {"source": str, "packages": list[str], "modules": dict[str, list[str]]})
PackagesSkimmed = TypedDict("PackagesSkimmed", {"source": str, "modules": list[str]})
PackagesAlwaysTraced = TypedDict("PackagesAlwaysTraced", {"source": str, "modules": list[str]})
PackagesIncidental = TypedDict("PackagesIncidental", {"source": str, "modules": list[str]})
PackagesLoadedAtImport = TypedDict("PackagesLoadedAtImport", {"source": str, "files": dict[str, list[str]]})
PackagesGpuLibrariesOptional = TypedDict("PackagesGpuLibrariesOptional", {"source": str, "packages": list[str]})
PackagesSpelledOut = TypedDict("PackagesSpelledOut", {"source": str, "modules": dict[str, list[str]]})
PackagesUsualAnswers = TypedDict("PackagesUsualAnswers", {"source": str, "functions": dict[str, bool]})
PackagesStrictPackaging = TypedDict("PackagesStrictPackaging", {"source": str, "since": str})
PackagesOptionalStdlib = TypedDict("PackagesOptionalStdlib", {"source": str, "modules": dict[str, str]})
PackagesIdleStdlib = TypedDict("PackagesIdleStdlib", {"source": str, "modules": list[str]})
Packages = TypedDict("Packages", {"inference": PackagesInference, "imported_while_running": PackagesImportedWhileRunning, "known_breaks": PackagesKnownBreaks, "needed_in_use": PackagesNeededInUse, "tools": PackagesTools, "skimmed": PackagesSkimmed, "always_traced": PackagesAlwaysTraced, "incidental": PackagesIncidental, "loaded_at_import": PackagesLoadedAtImport, "gpu_libraries_optional": PackagesGpuLibrariesOptional, "spelled_out": PackagesSpelledOut, "usual_answers": PackagesUsualAnswers, "strict_packaging": PackagesStrictPackaging, "optional_stdlib": PackagesOptionalStdlib, "idle_stdlib": PackagesIdleStdlib})
PairsRule = TypedDict("PairsRule", {"torch": NotRequired[list[str | None]], "transformers": NotRequired[list[str | None]], "os": NotRequired[Literal["linux", "windows", "macos"]], "platform": NotRequired[Literal["linux-x86_64", "linux-aarch64", "windows-x86_64", "windows-arm64", "macos-arm64", "macos-x86_64"]], "pythons": NotRequired[list[str]], "builds": NotRequired[list[str]], "without_cpu_flag": NotRequired[str], "without_fp8": NotRequired[Literal[True]], "kind": NotRequired[Literal["disabled", "fails", "fails-without-gpu"]], "error": NotRequired[str], "package": NotRequired[str], "version": NotRequired[str], "below": NotRequired[str], "system": NotRequired[str], "limit": NotRequired[str], "variables": NotRequired[dict[str, str]], "why": NotRequired[str], "source": list[str]})
Pairs = TypedDict("Pairs", {"sources": dict[str, str], "faults": list[PairsRule], "ceilings": list[PairsRule], "pinned": list[str], "shared": NotRequired[list[str]], "bounds": list[PairsRule], "limits": list[PairsRule], "python_gaps": list[PairsRule], "variables": list[PairsRule], "platform_gaps": list[PairsRule], "companion_packages": list[str], "companions_labelled_on_arm": str, "companions": list[PairsRule], "preferred_pythons": list[str]})
ProvenRunsRow = TypedDict("ProvenRunsRow", {"torch": str, "transformers": str, "python": str, "numpy": str, "accelerate": str, "wheel": str, "platform": Literal["linux-x86_64", "linux-aarch64", "windows-x86_64", "windows-arm64", "macos-arm64", "macos-x86_64"], "device": str | None, "passed": bool, "said": str, "date": str})
Proven = TypedDict("Proven", {"runs": list[ProvenRunsRow]})
QuantizationMethodsRowPackedOnCuda = TypedDict("QuantizationMethodsRowPackedOnCuda", {"capability": str, "transformers": NotRequired[str], "torch": NotRequired[str], "packages": NotRequired[list[str]]})
QuantizationMethodsRowOlderBackEnd = TypedDict("QuantizationMethodsRowOlderBackEnd", {"package": str, "until": str, "devices": list[Literal["cpu", "cuda", "rocm", "xpu", "mps"]]})
QuantizationMethodsRow = TypedDict("QuantizationMethodsRow", {"title": str, "transformers": NotRequired[str], "before": NotRequired[str], "refused": NotRequired[str], "torch": NotRequired[str], "expands": NotRequired[bool], "untried": NotRequired[bool], "devices": NotRequired[list[Literal["cpu", "cuda", "rocm", "xpu", "mps"]]], "capability": NotRequired[str], "packages": NotRequired[list[str]], "back_end": NotRequired[str], "packed_on_cuda": NotRequired[QuantizationMethodsRowPackedOnCuda], "older_back_end": NotRequired[QuantizationMethodsRowOlderBackEnd], "overhead_bytes": NotRequired[int], "cpu_dtype": NotRequired[str], "gpu_dtype": NotRequired[str], "cpu_speed": NotRequired[list[float]]})
QuantizationBackEndsRowReleasesRow = TypedDict("QuantizationBackEndsRowReleasesRow", {"version": str, "python": list[str | None], "needs": dict[str, str], "systems": NotRequired[dict[str, str | None]]})
QuantizationBackEndsRow = TypedDict("QuantizationBackEndsRow", {"source": str, "releases": list[QuantizationBackEndsRowReleasesRow], "compiled": NotRequired[bool]})
Quantization = TypedDict("Quantization", {"source": str, "methods": dict[str, QuantizationMethodsRow], "back_ends": dict[str, QuantizationBackEndsRow]})
RunnersCondaClient = TypedDict("RunnersCondaClient", {"source": str, "requirement": str})
RunnersRunnersRowMakersCommand = TypedDict("RunnersRunnersRowMakersCommand", {"linux": str, "macos": str, "windows": str})
RunnersRunnersRow = TypedDict("RunnersRunnersRow", {"source": str, "conda": dict[str, str], "installed_bytes": dict[str, int], "makers_command": RunnersRunnersRowMakersCommand})
RunnersSourceBuilds = TypedDict("RunnersSourceBuilds", {"source": str, "packages": dict[str, list[str]]})
Runners = TypedDict("Runners", {"conda_client": RunnersCondaClient, "runners": dict[str, RunnersRunnersRow], "old_cards": NotRequired[dict[str, Any]], "transformers_serve": NotRequired[dict[str, Any]], "source_builds": RunnersSourceBuilds})
RuntimesTransformersSlowHalves = TypedDict("RuntimesTransformersSlowHalves", {"source": str, "until_torch": str, "speed": list[float]})
RuntimesTransformersPickles = TypedDict("RuntimesTransformersPickles", {"source": str, "transformers": str, "torch": str})
RuntimesTransformers = TypedDict("RuntimesTransformers", {"source": str, "base_bytes": int, "gpu_base_bytes": int, "values_a_token": int, "share": list[float], "seconds_a_layer": list[float], "cache_reads": float, "cuda_build_bytes": int, "mapped_bytes": int, "gpu": NotRequired[dict[str, Any]], "libraries": NotRequired[dict[str, str]], "slow_halves": RuntimesTransformersSlowHalves, "pickles": RuntimesTransformersPickles})
RuntimesGgufLeastNvidia = TypedDict("RuntimesGgufLeastNvidia", {"source": str, "capability": str, "driver": str})
RuntimesGgufBitsAWeight = TypedDict("RuntimesGgufBitsAWeight", {"source": str, "rows": dict[str, float]})
RuntimesGgufSizedAs = TypedDict("RuntimesGgufSizedAs", {"source": str, "never_plain": list[str], "rows": dict[str, str]})
RuntimesGguf = TypedDict("RuntimesGguf", {"source": str, "base_bytes": int, "gpu_base_bytes": int, "values_a_token": int, "share": list[float], "seconds_a_layer": list[float], "cache_reads": float, "gpu": NotRequired[dict[str, Any]], "least_nvidia": RuntimesGgufLeastNvidia, "bits_a_weight": RuntimesGgufBitsAWeight, "sized_as": RuntimesGgufSizedAs})
Runtimes = TypedDict("Runtimes", {"transformers": RuntimesTransformers, "gguf": RuntimesGguf})
SymptomsStepsRow = TypedDict("SymptomsStepsRow", {"for": NotRequired[str], "not": NotRequired[str], "do": str})
SymptomsSymptomsRow = TypedDict("SymptomsSymptomsRow", {"problem": str, "summary": NotRequired[str], "signs": list[str], "cues": NotRequired[list[list[str]]], "steps": list[SymptomsStepsRow]})
Symptoms = TypedDict("Symptoms", {"source": str, "most_steps": int, "about": dict[str, str], "shows": NotRequired[dict[str, str]], "programs": NotRequired[dict[str, str]], "binaries": NotRequired[list[str]], "libraries": NotRequired[list[str]], "spelt": NotRequired[dict[str, str]], "carriers": NotRequired[list[str]], "renewing": NotRequired[list[SymptomsStepsRow]], "first": NotRequired[list[SymptomsStepsRow]], "unexplained": NotRequired[list[SymptomsStepsRow]], "symptoms": list[SymptomsSymptomsRow]})
Vendors = TypedDict("Vendors", {"source": str, "rows": list[dict[str, Any]]})

@overload
def load(name: Literal["accelerators"]) -> Accelerators: ...
@overload
def load(name: Literal["api_libraries"]) -> ApiLibraries: ...
@overload
def load(name: Literal["api_owners"]) -> ApiOwners: ...
@overload
def load(name: Literal["architectures"]) -> Architectures: ...
@overload
def load(name: Literal["builds"]) -> Builds: ...
@overload
def load(name: Literal["card_specs"]) -> CardSpecs: ...
@overload
def load(name: Literal["distributions"]) -> Distributions: ...
@overload
def load(name: Literal["drivers"]) -> dict[str, Any]: ...
@overload
def load(name: Literal["errors"]) -> dict[str, ErrorsRow]: ...
@overload
def load(name: Literal["gguf"]) -> Gguf: ...
@overload
def load(name: Literal["good_models"]) -> GoodModels: ...
@overload
def load(name: Literal["gpus"]) -> dict[str, GpusRow]: ...
@overload
def load(name: Literal["gpus_pci"]) -> GpusPci: ...
@overload
def load(name: Literal["known_errors"]) -> KnownErrors: ...
@overload
def load(name: Literal["known_packages"]) -> KnownPackages: ...
@overload
def load(name: Literal["model_types"]) -> ModelTypes: ...
@overload
def load(name: Literal["nvidia_cards"]) -> NvidiaCards: ...
@overload
def load(name: Literal["package_conflicts"]) -> PackageConflicts: ...
@overload
def load(name: Literal["package_releases"]) -> dict[str, Any]: ...
@overload
def load(name: Literal["package_rules"]) -> PackageRules: ...
@overload
def load(name: Literal["packages"]) -> Packages: ...
@overload
def load(name: Literal["pairs"]) -> Pairs: ...
@overload
def load(name: Literal["projects"]) -> dict[str, dict[str, Any]]: ...
@overload
def load(name: Literal["proven"]) -> Proven: ...
@overload
def load(name: Literal["quantization"]) -> Quantization: ...
@overload
def load(name: Literal["releases"]) -> dict[str, Any]: ...
@overload
def load(name: Literal["runners"]) -> Runners: ...
@overload
def load(name: Literal["runtimes"]) -> Runtimes: ...
@overload
def load(name: Literal["symptoms"]) -> Symptoms: ...
@overload
def load(name: Literal["vendors"]) -> Vendors: ...
@overload
def load(name: str) -> Any: ...
