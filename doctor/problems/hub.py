"""Reaching the Hub, finding a model there, and being let in."""

from __future__ import annotations

import re
from dataclasses import replace

from doctor.facts.finding import Finding
from doctor.problems.case import Case, Clue
from doctor.problems.problem import Problem, Weight, Wording, hint, raised_in

HUB_SIGNS = (
    "huggingface",
    "hf.co",
    "hf-mirror",
    "hf_hub",
    "from_pretrained",
    "registry.ollama.ai",
    "pulling manifest",
)
_REPOSITORY = r"[A-Za-z0-9][\w.-]{0,95}/[\w.-]{1,96}"
# Every model of these publishers asks its users to accept a licence.
_GATED = (
    "meta-llama/",
    "google/gemma",
    "pyannote/",
    "black-forest-labs/flux.1-dev",
    "stabilityai/stable-diffusion-3",
)
_NOT_A_MODEL = "{model} is not a local folder and is not a valid model identifier"
_RATE_LIMITED = ("429 {Client Error: |}Too Many Requests", "HTTP Error 429")
_WAIT = "Wait a few minutes, or log in. For a model that is already cached, set HF_HUB_OFFLINE=1."
PIP_SIGNS = ("pip/_vendor", "/simple/", "Could not fetch URL", "No matching distribution found")
TLS_FAILURES = (
    "CERTIFICATE_VERIFY_FAILED",
    "certificate verify failed",
    "invalid peer certificate",
    "certificate signed by unknown authority",
    "failed to verify certificate",
)
PROXY_FAILURES = (
    "ProxyError",
    "connect to proxy",
    "Proxy Authentication Required",
    "tunnel error",
    "proxyconnect tcp",
    "Unknown scheme for proxy URL",
)
NETWORK_FAILURES = (
    *TLS_FAILURES,
    *PROXY_FAILURES,
    "Max retries exceeded with url",
    "Temporary failure in name resolution",
    "Name or service not known",
    "nodename nor servname provided",
    "getaddrinfo failed",
    "failed to lookup address information",
    "Network is unreachable",
    "Connection {refused|reset by peer|aborted|timed out|broken}",
    "Read timed out",
    "operation timed out",
    "ConnectTimeout",
    "ReadTimeout",
    "ConnectError",
    "SSLError",
    "SSLEOFError",
    "RemoteProtocolError",
    "ChunkedEncodingError",
    "too many 5{00|02|03|04} error responses",
    "error sending request for url",
    "TLS handshake timeout",
    "does not look like a TLS handshake",
    "urlopen error",
    "TimeoutError",
    "error reading a body from connection",
    "end of file before message length reached",
    "error decoding response body",
    "dial tcp{:| }",
    "Server Error: {Bad Gateway|Service|Gateway|Internal Server Error}",
)


def _is_gated(clue: Clue) -> bool:
    return clue.facts["model"].lower().startswith(_GATED)


def _repository(case: Case) -> str | None:
    named = case.fact("model") or case.log.fact("model", "Access to model {model} is restricted")
    address = case.log.fact("path", "access {to it |}at https://huggingface.co/{path}")
    match = re.match(_REPOSITORY, named or address or "", re.ASCII)
    return match[0] if match else None


def _gated(case: Case) -> Finding:
    name = _repository(case)
    hub = case.installed("huggingface-hub")
    # Releases before 1.0 have the old command, and later ones only the new.
    program, *words = (
        ["huggingface-cli", "login"] if hub and hub.startswith("0.") else ["hf", "auth", "login"]
    )
    if hub and case.environment and case.environment.kind == "venv":  # its scripts may not be on PATH
        program = re.sub(r"[^/\\]+$", program, case.python)
    login = case.command(program, *words)
    if not name and case.clue.says("401"):
        fix = (
            "Check the name first: the Hub answers so for a misspelt one too, and for a local path that does "
            "not exist. If it is right, accept the licence on the model's page, and log in."
        )
        return case.finding("The Hub refused the request.", fix, [login])
    if not name:
        return case.finding(commands=[login])
    return case.finding(
        f"{name} is gated, and the request had no token with access to it.",
        f"Accept the licence at https://huggingface.co/{name}, wait until access is granted, and log in "
        "with a token of that account. A fine-grained token must be allowed to read gated repositories.",
        [login],
        culprits=[name],
    )


def _not_found(case: Case) -> Finding:
    if case.clue.says("repo id must", "incorrect path_or_model_id", "path does not exist", "failed to open"):
        path = case.path()
        summary = f"There is no model at {path}." if path else "There is no model at the path given."
        fix = (
            "Correct the path, or download the model there. A relative path starts at the working directory."
        )
        return case.finding(summary, fix, culprits=[path])
    if case.clue.says("no model is loaded"):
        fix = (
            "Load one in the Model tab, with the loader for its format: llama.cpp for a GGUF file. If that "
            "fails, the console shows why."
        )
        return case.finding("No model has been loaded.", fix)
    if case.log.has("pull model manifest", "try pulling it first", "ollama"):
        fix = "Check the name and tag in Ollama's library, and pull it. This lists the models that you have."
        return case.finding("Ollama has no model of that name.", fix, ["ollama list"])
    name = case.path("model")
    if case.clue.says("load tokenizer"):
        fix = (
            "Check the name or path. A folder that you saved needs the tokenizer's files too: save "
            "them there, or load the base model's tokenizer. If the Hub cannot be reached, set "
            "HTTPS_PROXY or HF_ENDPOINT."
        )
        return case.finding(f"No tokenizer was found for {name or 'the model'}.", fix, culprits=[name])
    if case.clue.says("load the configuration of") and not re.match(r"[./~]|\w:|.*/.*/", name or ""):
        # transformers says this of any exception that it did not expect, so the name may well be right.
        fix = (
            "The true error stands above this one: give explain the whole log. If the model is a folder, "
            "check its path. If it is on the Hub, check the network, and upgrade huggingface-hub."
        )
        return replace(case.finding("The model's config.json could not be fetched.", fix), severity="info")
    return case.finding(
        f"{name} is neither a folder here nor a public model on the Hub." if name else None, culprits=[name]
    )


def is_remote(clue: Clue) -> bool:
    return not clue.says("localhost", "127.0.0.1", "0.0.0.0") or clue.says("proxy")


def network_advice(case: Case, certificate_variables: tuple[str, ...]) -> Finding:
    """For what TLS or a proxy stopped; otherwise empty."""
    if case.log.has("Hostname mismatch", "certificate is valid for"):
        fix = "A firewall or DNS server answers in its place. Set HTTPS_PROXY, or use another network."
        return case.finding("Another server answered than the one that was asked for.", fix)
    if case.log.has(*TLS_FAILURES):
        return case.finding(
            "The server's certificate was refused.",
            "Check the system's clock. If a company proxy signs your traffic, get its root certificate "
            f"and name that file in {' and '.join(certificate_variables)}. Do not turn the check off.",
        )
    if case.log.has(*PROXY_FAILURES):
        fix = (
            "Correct HTTPS_PROXY and ALL_PROXY (scheme, port and password), or unset them if no "
            "proxy is needed."
        )
        return case.finding("The proxy refused the connection or cannot be reached.", fix)
    return case.finding()


def _unreachable(case: Case) -> Finding:
    if case.log.has(*_RATE_LIMITED):
        return case.finding("The Hub has had too many requests from this address.", _WAIT)
    if case.log.has("pull model manifest", "pulling manifest", "registry.ollama.ai") and not case.log.has(
        *TLS_FAILURES
    ):
        fix = (
            "Run the pull again, which resumes it; after an error from 500 on, wait a while first. Check the "
            "DNS server, the firewall and any VPN. A proxy goes in HTTPS_PROXY for Ollama's server, not "
            "for the client."
        )
        return case.finding("Ollama's registry did not answer.", fix)
    if re.search(r"\b50[0234] server error", case.clue.line):
        fix = "Wait a while and try again. For a model that is in the cache already, set HF_HUB_OFFLINE=1."
        return case.finding("The Hub, or a proxy before it, answered with a fault of its own.", fix)
    if case.log.has("offline mode is enabled", "outgoing traffic has been disabled"):
        return case.finding(
            "Offline mode is on, and the model is not in the cache.",
            "Download it once with offline mode off and without `local_files_only=True`. If you have it, "
            "give the full path of its folder in place of its name.",
            [case.unset("HF_HUB_OFFLINE"), case.unset("TRANSFORMERS_OFFLINE")],
        )
    if case.log.has("CAS {service|Client} error", "xethub"):
        fix = "Allow *.xethub.hf.co through the firewall, or download over plain HTTP."
        return case.finding(
            "The Hub's file storage cannot be reached.", fix, [case.set("HF_HUB_DISABLE_XET", "1")]
        )
    return network_advice(case, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))


PROBLEMS = [
    Problem(
        "model-gated",
        "The model is gated or private, and the request had no token with access to it.",
        "Some publishers give out a model only to accounts that have accepted its licence. The process "
        "needs a valid token of such an account; HF_TOKEN, where set, overrides the one saved by logging in.",
        "Accept the licence on the model's page, wait until access is granted, and log in with a token of "
        "that account.",
        [
            Wording(
                "You are trying to access a gated repo",
                "Cannot access gated repo",
                "GatedRepoError",
                "Access to model {model} is restricted",
                "{model} is a gated repository",
                "Repo model {model} is gated",
                "Your request to access model {model} {is awaiting|has been rejected}",
                "enable access to public gated repositories",
                "Token is required (`token=True`), but no token found",
                "Invalid user token",
                "Access to this resource is {disabled|restricted}",
                "You must be authenticated to access it",
                "you are not in the authorized list",
                "LocalTokenNotFoundError",
                "Invalid token passed",
                "Invalid credentials in Authorization header",
                "Access Token ... is expired",
                "because the pipeline is private or gated",
                weight=Weight.CAUSE,
            ),
            Wording(_NOT_A_MODEL, when=_is_gated, weight=Weight.CAUSE),
            Wording(
                "401 Client Error{:|.} Unauthorized",
                "401 Unauthorized",
                "status {code |}401",
                "403 Client Error{:|.} Forbidden",
                "HTTP Error {401|403}",
                "403 Forbidden",
                beside=HUB_SIGNS[:3],
                unless=[
                    "Repository Not Found",
                    "xethub",
                    "cdn-lfs",
                    "ProxyError",
                    "Tunnel connection failed",
                ],
            ),
            Wording(
                "Make sure to {request access|have access to it} at",
                "to ask for access",
                "Please log in.{$}",
                "Your request to access this repo",
                "request to access ... {is awaiting|has been rejected|is pending}",
                "Invalid username or password",
                "Authorization header is correct, but the token seems invalid",
                "You need to agree to share your contact information",
                "the model is {private or |}gated",
                "accept the user conditions",
                weight=Weight.SYMPTOM,
            ),
            Wording("403{:|} Forbidden", weight=Weight.SYMPTOM, beside=["llamameta.net"]),
            Wording(
                "Forbidden",
                "Unauthorized",
                "Authorization failed",
                "Status({401|403}",
                weight=Weight.HINT,
                beside=HUB_SIGNS[:3],
            ),
            Wording(
                "401 Unauthorized",
                weight=Weight.HINT,
                beside=["model files", "download"],
                unless=["openai", "API key"],
            ),
            hint(
                "gated",
                "HF_TOKEN",
                "Hugging Face token'",
                "access token",
                complaint=("error", "invalid", "denied", "unauthorized", "must "),
                unless=[
                    "KeyError: 'HF_TOKEN",
                    "aggregated",
                    "propagated",
                    "delegated",
                    "gated_",
                    "Gated{Delta|MLP}",
                    "gated delta",
                ],
            ),
        ],
        _gated,
        ("hub-unreachable",),
    ),
    Problem(
        "model-not-found",
        "There is no model of that name, here or on the Hub.",
        "A name that is not an existing folder is looked up on the Hub, so a wrong path ends in a Hub "
        "error. The Hub answers for a private model as it does for a missing one.",
        "Check the spelling of owner/name and of the revision. Give a folder by its full path, with forward "
        "slashes. For a private model, log in first.",
        [
            Wording(_NOT_A_MODEL, when=lambda clue: not _is_gated(clue)),
            Wording(
                "Repo id must be in the form 'repo_name' or 'namespace/repo_name': '{path}",
                "Repo id must use alphanumeric chars ... 96: '{path}",
                "Repo id must {use alphanumeric chars|be in the form}",
                "Incorrect path_or_model_id: '{path}",
                "RepositoryNotFoundError",
                "Repository Not Found for url",
                "RevisionNotFoundError",
                "Revision Not Found for url",
                "is not a valid git identifier (branch name, tag name or commit id)",
                "Model path does not exist: {path}",
                "pull model manifest: ...file does not exist",
                "not found, try pulling it first",
                "model '{model}' not found (status code: 404)",
                "Error: model '{model}' not found",
                "Invalid repository ID or local directory specified",
                "Model name '{model}' was not found in",
                "is not a correct model identifier",
                "Model file '{model}' not found in",
                "HFValidationError",
                "{failed to open GGUF file|whisper_model_load: failed to open} '{path}",
                "failed to open {path}: No such file or directory",
                "No model is loaded! Select one",
                "The path to the model does not exist",
                "No file found in ... that match",
                "Unrecognised GGUF reference",
            ),
            Wording(
                "Can't load {tokenizer|config|the configuration|the model|weights|image "
                "processor|feature extractor} {for|of} '{model}'. {If you were|Make sure}",
                "does not appear to have a file named {config|preprocessor_config|tokenizer|adapter_config}",
                "Entry Not Found for url",
                "Can't find 'adapter_config.json' at",
                "Error no file named {config|model_index}.json found",
                "No such file or directory: ...{.safetensors|.gguf|pytorch_model.bin|/tokenizer.model}",
                "Can't load {tokenizer|config|the configuration|the model|weights|processor|image "
                "processor} {for|of} '",
                "If this is a private repository, make sure to pass a token",
                "make sure you don't have a local directory with the same name",
                "Please make sure you specified the correct `repo_id`",
                "Please provide either the path to a local folder or the repo_id",
                "Loading a checkpoint for MP=0",
                weight=Weight.SYMPTOM,
            ),
            Wording("404 Client Error", "404 Not Found", beside=HUB_SIGNS[:3], weight=Weight.SYMPTOM),
            Wording(
                "TypeError: not a string", beside=["sentencepiece", "LoadFromFile"], weight=Weight.SYMPTOM
            ),
            Wording(
                "model '{model}' not found",
                "model {model} does not exist",
                "Model not found at",
                "No such file or directory: ...{config|tokenizer_config|params}.json",
                "no checkpoint files found in",
                "invalid model path",
                "Invalid model size '",
                "Unable to find model file",
                "is not a valid local path",
                weight=Weight.SYMPTOM,
                unless=["openai", "gpt-"],
                when=lambda clue: not (clue.in_own_script and clue.says(".json")),
            ),
            Wording(
                "Error: file does not exist", weight=Weight.SYMPTOM, beside=["pulling manifest", "ollama"]
            ),
            Wording(
                "does not appear to have a file named",
                "Error no file named",
                "No such file or directory: ...{.pt|.pth|.ckpt|.onnx|.bin|.model}{$}",
                weight=Weight.HINT,
            ),
            Wording("404 Not Found", "status{:| code:| code|} 404", weight=Weight.HINT, beside=["ollama"]),
            hint(
                "{model|model file|model path|model directory|checkpoint|models} {not found|does not exist}",
                "Could not find {the |}model",
                "No such model",
                complaint=("",),
                unless=["openai", "gpt-"],
            ),
        ],
        _not_found,
    ),
    Problem(
        "hub-unreachable",
        "The model's server cannot be reached, and the model is not in the cache.",
        "The libraries report a missing route, a proxy, a refused certificate and offline mode alike as "
        "a connection error. The first exception of the chain says which it was.",
        "Repair the connection or set HTTPS_PROXY. Or set HF_ENDPOINT to a mirror that you trust, or "
        "download the model on another machine and load it from its folder.",
        [
            Wording(
                "We couldn't connect to '",
                "Connection error, and we cannot find the requested files",
                "An error happened while trying to locate the file{s|} on the Hub",
                "LocalEntryNotFoundError",
                "offline mode is enabled. To disable it",
                "outgoing traffic has been disabled",
                "(host='{huggingface.co|hf-mirror.com|cdn-lfs|cas-bridge}",
                "CAS {service|Client} error",
                "An error occurred while downloading using `hf_transfer`",
                "Distant resource does not {seem to be on huggingface.co|have an ETag}",
                "Couldn't reach {server at|'}...{on the Hub|to download}",
                "model is not cached locally and an error occur",
                "pull model manifest: Get ",
                "Error: max retries exceeded",
                "Hugging Face Hub is not reachable",
            ),
            Wording(*_RATE_LIMITED, beside=HUB_SIGNS[:3]),
            Wording(
                *NETWORK_FAILURES,
                beside=HUB_SIGNS,
                unless=PIP_SIGNS,
                when=is_remote,
                weight=Weight.SYMPTOM,
            ),
            Wording(
                *TLS_FAILURES,
                "Unknown scheme for proxy URL",
                unless=[*PIP_SIGNS, "pip install", "Failed to {fetch|download}"],
                weight=Weight.SYMPTOM,
            ),
            Wording(
                "see how to run the library in offline mode",
                "Please check your connection and try again",
                "make sure your Internet connection is on",
                "stalled; retrying",
                "couldn't download blob",
                "pull model manifest: ...{timeout|connect|lookup|EOF|tls|stream error}",
                "Error while downloading from http",
                "thrown while requesting {HEAD|GET} http",
                "Trying to resume download",
                "Failed to connect to huggingface.co",
                "Could not resolve host: huggingface.co",
                "unable to access 'https://huggingface.co",
                "MaxRetryError ... huggingface",
                "couldn't find {it|them} in the cached files",
                "pull model manifest: 5{00|02|03|04}",
                weight=Weight.SYMPTOM,
            ),
            Wording(
                *NETWORK_FAILURES,
                beside=["model", "download"],
                unless=["openai", "localhost", "127.0.0.1"],
                weight=Weight.HINT,
            ),
            Wording(
                "CERTIFICATE_VERIFY_FAILED",
                "Max retries exceeded with url",
                "Read timed out",
                "Connection aborted",
                "ProxyError",
                "urlopen error",
                "name resolution",
                "ConnectTimeout",
                "[WinError {10060|10054}]",
                "[Errno {11001|101|110|-3|-2}]",
                "gaierror",
                weight=Weight.HINT,
                unless=["openai", "localhost", "127.0.0.1", "0.0.0.0", "chat/completions"],
            ),
            Wording(
                "fetch failed",
                "ETIMEDOUT",
                "ECONNRESET",
                "{getaddrinfo|code:|code|errno} ENOTFOUND",
                weight=Weight.HINT,
                beside=["huggingface", "model", "repo"],
                unless=["openai", "localhost", "127.0.0.1"],
            ),
            Wording(
                "[SSL: ", weight=Weight.HINT, beside=["model"], unless=["openai", "localhost", "127.0.0.1"]
            ),
            hint(
                "huggingface.co",
                "Hugging Face Hub",
                "hf-mirror.com",
                "ollama.ai",
                complaint=(
                    "timed out",
                    "timeout",
                    "connect",
                    "unreachable",
                    "not reach",
                    "resolve host",
                    "server error",
                ),
            ),
            raised_in("/huggingface_hub/", "/hf_xet", errors="{Connection|Timeout|SSL|Protocol|Proxy}"),
        ],
        _unreachable,
    ),
    Problem(
        "hub-rate-limited",
        "The Hub has had too many requests from this address.",
        "The Hub limits requests over a few minutes, and most tightly those that carry no token.",
        _WAIT,
    ),
]
