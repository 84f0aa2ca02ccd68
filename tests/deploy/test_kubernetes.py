"""The manifests against their schemas, and their pod acted out with the image's environment."""

import re
from contextlib import closing

import kubernetes_validate
import pytest
import yaml
from cloudcoil.models.keda.v1alpha1 import ScaledObject
from cloudcoil.models.prometheus_operator.v1 import PodMonitor
from dockerfile_parse import DockerfileParser

from tests.support.c_programs import output_of
from tests.support.daemon import BUILD, ROOT, Daemon
from tests.support.http import Http
from tests.support.mock_hub import MODEL, MockHub
from tests.support.published import GPT2
from tests.support.system import require

FOLDER = ROOT / "deploy/kubernetes"
FILES = {path.name: yaml.safe_load(path.read_text()) for path in sorted(FOLDER.glob("*.yaml"))}
del FILES["kustomization.yaml"]
OBJECTS = {each["kind"]: each for each in FILES.values()}
CUSTOM = {"PodMonitor": PodMonitor, "ScaledObject": ScaledObject}

TEMPLATE = OBJECTS["Deployment"]["spec"]["template"]
POD = TEMPLATE["spec"]
(PULL,), (SERVE,) = POD["initContainers"], POD["containers"]
FLAGS = dict(arg.split("=") for arg in SERVE["args"])
TOKEN = "a-token-for-this-test"

with (ROOT / "deploy/container/Dockerfile").open("rb") as file:
    IMAGE_ENV = dict(DockerfileParser(fileobj=file).envs)


@pytest.mark.parametrize("kind", OBJECTS)
def test_it_fits_its_schema(kind):
    def validate(manifest):
        if kind in CUSTOM:
            CUSTOM[kind].model_validate(manifest, extra="forbid")
        else:
            kubernetes_validate.validate(manifest, "1.31", strict=True)

    validate(OBJECTS[kind])
    with pytest.raises(Exception, match="misspelled"):
        validate(OBJECTS[kind] | {"spec": OBJECTS[kind]["spec"] | {"misspelled": 1}})


def test_the_objects_refer_to_each_other():
    labels = TEMPLATE["metadata"]["labels"]
    assert OBJECTS["Service"]["spec"]["selector"] == labels
    for kind in ["Deployment", "PodDisruptionBudget", "PodMonitor"]:
        assert OBJECTS[kind]["spec"]["selector"]["matchLabels"] == labels

    ports = {port["name"]: f"tcp:0.0.0.0:{port['containerPort']}" for port in SERVE["ports"]}
    assert ports == {"rpc": FLAGS["--listen"], "http": FLAGS["--http"]}
    assert {port["targetPort"] for port in OBJECTS["Service"]["spec"]["ports"]} == set(ports)

    (secret,) = [volume["secret"] for volume in POD["volumes"] if "secret" in volume]
    (scrape,) = OBJECTS["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert scrape["authorization"]["credentials"] == {
        "name": secret["secretName"],
        "key": secret["items"][0]["key"],
    }

    target = OBJECTS["ScaledObject"]["spec"]["scaleTargetRef"]
    assert target["name"] == OBJECTS["Deployment"]["metadata"]["name"]


def test_kustomize_builds_it():
    require("kubectl")
    built = yaml.safe_load_all(output_of("kubectl", "kustomize", FOLDER))
    assert {each["kind"] for each in built} == {*OBJECTS} - {*CUSTOM}


def test_the_grace_period_covers_the_drain():
    _, pause = SERVE["lifecycle"]["preStop"]["exec"]["command"]
    drain = int(FLAGS["--drain-timeout-ms"]) / 1000
    assert POD["terminationGracePeriodSeconds"] > int(pause) + drain + 11


def test_the_driver_can_keep_the_kernels_that_it_compiles():
    (mount,) = [
        it for it in SERVE["volumeMounts"] if it["mountPath"] == IMAGE_ENV["CUDA_CACHE_PATH"]
    ]
    (volume,) = [it for it in POD["volumes"] if it["name"] == mount["name"]]
    assert not mount.get("readOnly")
    limit = int(volume["emptyDir"]["sizeLimit"].removesuffix("Gi")) << 30
    assert limit > int(IMAGE_ENV["CUDA_CACHE_MAXSIZE"])


class Container:
    """Moves a container's mounts into a folder, its ports to loopback, and GPT-2 to a mock."""

    def __init__(self, spec, volumes):
        self.changes = {each["mountPath"]: volumes / each["name"] for each in spec["volumeMounts"]}
        self.changes[GPT2] = MODEL
        self.env = {name: self.moved(value) for name, value in IMAGE_ENV.items()}
        self.words = [self.moved(word) for word in spec.get("command", []) + spec.get("args", [])]

    def moved(self, text):
        for old, new in self.changes.items():
            text = text.replace(old, str(new))
        return re.sub(r"tcp:0\.0\.0\.0:\d+", "tcp:127.0.0.1:0", text)


@pytest.fixture(scope="module")
def pod(tmp_path_factory, tiny_checkpoint, device):
    volumes = tmp_path_factory.mktemp("volumes")
    for volume in POD["volumes"]:
        (volumes / volume["name"]).mkdir()
        for item in volume.get("secret", {}).get("items", []):
            (volumes / volume["name"] / item["path"]).write_text(TOKEN)

    pull, serve = Container(PULL, volumes), Container(SERVE, volumes)
    files = {path.name: path.read_bytes() for path in tiny_checkpoint.iterdir()}
    with closing(MockHub(files)) as hub:
        output_of(BUILD / pull.words[0], *pull.words[1:], **pull.env, HF_ENDPOINT=hub.url)
    with Daemon(*serve.words, "--device", device, env=serve.env) as daemon:
        yield daemon


def get(pod, path, **headers):
    # The kubelet and Prometheus name the pod by its address.
    with Http(pod) as http:
        return http.get(path, {"Host": "10.1.2.3:8000", **headers})


def test_the_pod_serves_what_it_pulled(pod):
    with pod.client(token=TOKEN) as client:
        assert len(client.generate("The", max_tokens=4, ignore_eos=True).tokens) == 4


@pytest.mark.parametrize("probe", ["startupProbe", "readinessProbe", "livenessProbe"])
def test_a_probe_needs_no_token(pod, probe):
    assert SERVE[probe]["httpGet"]["port"] == "http"
    assert get(pod, SERVE[probe]["httpGet"]["path"]).status == 200


def test_the_scrape_has_what_the_autoscaler_asks_for(pod):
    (scrape,) = OBJECTS["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert get(pod, scrape["path"]).status == 401
    credentials = f"{scrape['authorization']['type']} {TOKEN}"
    metrics = get(pod, scrape["path"], Authorization=credentials).body.decode()

    for trigger in OBJECTS["ScaledObject"]["spec"]["triggers"]:
        (name,) = re.findall(r"tensord_\w+", trigger["metadata"]["query"])
        assert f"\n{name}{{device=" in metrics
