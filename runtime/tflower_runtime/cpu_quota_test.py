import functools
import os

import pytest

from tflower_runtime import cpu_quota, thread_pool
from tflower_runtime.workspaces import Workspaces

V2 = "30 25 0:26 / {}/all rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 25 0:27 /docker/f00 {}/cpu\\040time ro master:9 - cgroup cgroup rw,cpu,cpuacct"
SETS = "32 25 0:28 / {}/sets rw - cgroup cgroup rw,cpuset"


def v1_files(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


def process_in(folder, groups, files):
    mounts = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw", V2, V1, SETS]
    lists = {"cgroup": groups, "mountinfo": "\n".join(mounts).replace("{}", str(folder))}
    for name, text in (lists | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_quotas_of_both_versions(tmp_path):
    nested = {"all/pod/cpu.max": "300000 100000\n", "all/pod/app/cpu.max": "max 100000\n"}
    cases = [
        ("0::/", {"all/cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"all/cpu.max": "125000 50000\n"}, 3),
        ("0::/", {"all/cpu.max": "1000 100000\n"}, 1),
        ("0::/", {"all/cpu.max": "max 100000\n"}, None),
        ("0::/pod/app", nested, 3),
        ("0::/pod/app", nested | {"all/cpu.max": "800000 100000\n"}, 3),
        ("0::/other", nested, None),
        ("4:cpu,cpuacct:/docker/f00\n3:cpuset:/\n0::/", v1_files("cpu time", 400000), 4),
        ("4:cpu,cpuacct:/docker/f00/job", v1_files("cpu time/job", 150000), 2),
        ("4:cpu,cpuacct:/docker/f00", v1_files("cpu time", -1), None),
        ("4:cpu,cpuacct:/\n3:cpuset:/", v1_files("cpu time", 1) | v1_files("sets", 1), None),
        ("0::/", {"all/cpu.max": "100000 0\n"}, None),
        ("nonsense", {}, None),
    ]
    for number, (groups, files, expected) in enumerate(cases):
        process = process_in(tmp_path / str(number), groups, files)
        assert cpu_quota.quota_in_cores(process) == expected, (groups, files)
    assert cpu_quota.quota_in_cores(tmp_path / "no proc") is None


@pytest.mark.parametrize(("limit", "threads"), [("300000", 3), ("9900000", 16), ("max", 16)])
def test_default_threads(tmp_path, monkeypatch, limit, threads):
    process = process_in(tmp_path, "0::/", {"all/cpu.max": f"{limit} 100000\n"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    quota = functools.partial(cpu_quota.quota_in_cores, process)
    monkeypatch.setattr(thread_pool, "quota_in_cores", quota)
    assert (Workspaces().threads, Workspaces(8).threads) == (threads, 8)
