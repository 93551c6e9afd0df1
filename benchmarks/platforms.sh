#!/usr/bin/env bash
# Runs the device package on Python 3.10 and 3.13, and the aarch64 wheels of every runtime under emulation.
# As root, with uv, micromamba, mmdebstrap and qemu-user-static: benchmarks/platforms.sh WORK_DIRECTORY BUNDLE PHOTO...
# The bundle needs the three INT8 variants and ncnn-fp16.
set -euo pipefail
work_directory="$(realpath -m "$1")"
bundle="$(realpath "$2")"
photos=("${@:3}")
cd "$(dirname "$0")/.."
mkdir -p "$work_directory"

for version in 3.10 3.13; do
  [ -d "$work_directory/$version" ] || micromamba create --quiet --yes --prefix "$work_directory/$version" -c conda-forge "python=$version"
  uv pip install --quiet --python "$work_directory/$version/bin/python" --reinstall-package teawatch .
  echo "Python $version: $("$work_directory/$version/bin/edge" demo --seconds 15 | tail -1)"
done

arm_root="$work_directory/arm64"
[ -d "$arm_root" ] || mmdebstrap --quiet --variant=extract --architectures=arm64 --include=python3,libstdc++6,libgomp1 bookworm "$arm_root"
uv pip install --quiet --target "$arm_root/site" --python-version 3.11 --python-platform aarch64-manylinux_2_36 \
  --reinstall-package teawatch ".[onnx,openvino,ncnn]" "numpy==1.24.*"
# LiteRT and ONNX Runtime crash on the host's /proc/cpuinfo, so this writes that of a Cortex-A76.
mkdir -p "$arm_root/proc"
for core in $(seq 0 $(($(nproc) - 1))); do
  printf 'processor\t: %s\nFeatures\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp\n' "$core"
  printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n'
done > "$arm_root/proc/cpuinfo"
for variant in tflite-int8 onnx-int8 openvino-int8 ncnn-fp16; do
  arguments=(detect "${photos[@]}" --model "$bundle" --variant "$variant" --json)
  PYTHONPATH="$arm_root/site" qemu-aarch64-static -cpu cortex-a76 -L "$arm_root" "$arm_root/usr/bin/python3.11" -P \
    -c 'from edge.cli.main import main; main()' "${arguments[@]}" > "$work_directory/arm.jsonl" || { echo "$variant failed"; continue; }
  edge "${arguments[@]}" | python3 -c '
import json, sys
arm, x86 = ([detection for line in file for detection in json.loads(line)["detections"]] for file in (open(sys.argv[1]), sys.stdin))
pairs = list(zip(arm, x86))
print(sys.argv[2], f"passes its self-test; {len(arm)} and {len(x86)} detections; same labels:", all(a["label"] == b["label"] for a, b in pairs),
      "; scores differ by", round(max(abs(a["score"] - b["score"]) for a, b in pairs), 3),
      "; boxes by", round(max(abs(p - q) for a, b in pairs for p, q in zip(a["box"], b["box"])), 1))' "$work_directory/arm.jsonl" "$variant"
done
