"""Made-up files of the amdgpu and InfiniBand drivers, under a directory that stands for `/`."""

from support.system import program


def write(directory, files):
    """Each file is replaced at once, since a daemon may be reading it."""
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staged := path.with_name("staged")).write_text(f"{content}\n")
        staged.replace(path)
    return directory


def amd_gpu(root, number, node, unique_id=True):
    """The GPU with this place on the bus, which ROCm knows as that node. It is `10 * (number + 1)`% busy."""
    files = {
        "vendor": "0x1002",
        "product_name": "AMD Instinct MI300X OAM",
        "gpu_busy_percent": 10 * (number + 1),
        "mem_busy_percent": 7,
        "mem_info_vram_used": 48 << 30,
        "mem_info_vram_total": 192 << 30,
        "ras/umc_err_count": "ue: 0\nce: 12",
        "hwmon/hwmon3/temp2_label": "junction",
        "hwmon/hwmon3/temp2_input": 61_500,
        "hwmon/hwmon3/temp3_label": "mem",
        "hwmon/hwmon3/temp3_input": 45_000,
        "hwmon/hwmon3/power1_input": 420_000_000,
        "hwmon/hwmon3/power1_cap": 750_000_000,
        "hwmon/hwmon3/freq1_input": 2_100_000_000,
    } | ({"unique_id": f"00ab00cd00ef000{number}"} if unique_id else {})
    device = write(root / f"sys/devices/pci0000:00/0000:{number + 1:02x}:00.0", files)
    minor = 128 + 8 * number
    for name in (f"card{8 * number + 1}", f"renderD{minor}"):
        (entry := root / "sys/class/drm" / name).mkdir(parents=True)
        (entry / "device").symlink_to(f"../../../{device.relative_to(root / 'sys')}")
    nodes = {
        "0/properties": "cpu_cores_count 96\nsimd_count 0\ndrm_render_minor 0",
        f"{node}/properties": f"cpu_cores_count 0\nsimd_count 1216\ndrm_render_minor {minor}\nhive_id 7",
    }
    write(root / "sys/class/kfd/kfd/topology/nodes", nodes)
    write(root / "dev/dri", {f"renderD{minor}": ""})
    return device


def rdma_port(root, device, state="4: ACTIVE"):
    counters = {"port_xmit_data": 10**12, "port_rcv_data": 10**12, "link_downed": 3, "symbol_error": 500}
    files = {"state": state, "rate": "400 Gb/sec (4X NDR)"}
    files |= {f"counters/{name}": value for name, value in counters.items()}
    return write(root / f"sys/class/infiniband/{device}/ports/1", files)


def seeing(root):
    """The start of a command that has these drivers' files, in a mount namespace of its own."""
    trees = [name for name in ("sys/class", "sys/devices", "proc/pressure") if (root / name).exists()]
    script = "".join(f'mount --bind "$0/{name}" /{name} && ' for name in trees) + 'exec "$@"'
    return [program("unshare"), "--mount", "--propagation=private", "sh", "-c", script, root]
