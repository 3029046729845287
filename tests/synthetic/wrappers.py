"""What launchers, runtimes and people do to a log's lines. Each takes (line, number, rank)."""

import json


def stamp(number):
    return f"2025-01-05T10:{number // 60 % 60:02}:{number % 60:02}.{number:09}Z"


def pieces(text, number):
    """Cut a line as a container runtime does, at a place that moves from line to line."""
    size = 7 + number % 53
    return [text[at : at + size] for at in range(0, len(text), size)] or [""]


def cri(line, number, rank):
    *parts, last = pieces(line, number)
    partial = "".join(f"{stamp(number)} stderr P {part}\n" for part in parts)
    other = f"{stamp(number)} stdout F step 3\n" if parts else ""
    return f"{partial}{other}{stamp(number)} stderr F {last}"


def docker_entry(text, number, **options):
    entry = {"log": text, "stream": "stderr", "time": stamp(number)}
    return json.dumps(entry, **options).replace("<", "\\u003c")


def docker(line, number, rank):
    return docker_entry(f"{line}\n", number, separators=(",", ":"))


def docker_partial(line, number, rank):
    return "\n".join(docker_entry(part, number) for part in pieces(f"{line}\n", number))


def journald_json(line, number, rank):
    message = list(f"\x1b[31m{line}\x1b[0m".encode()) if number % 2 else line
    return json.dumps({"__REALTIME_TIMESTAMP": str(number), "_PID": f"9{rank}", "MESSAGE": message})


def cloud_entry(line, number, rank):
    labels = {"pod_name": f"trainer-{rank}"}
    return {
        "insertId": f"x{number}",
        "resource": {"labels": labels},
        "textPayload": line,
        "timestamp": stamp(number),
    }


def colour_words(line, number, rank):
    return " ".join(f"\x1b[1;3{n % 7}m\x1b[K{word}\x1b[m" for n, word in enumerate(line.split(" ")))


#: These say which process wrote a line.
LABELS = {
    "slurm": lambda line, number, rank: f"{rank * 7:3}: {line}",
    "torchrun": lambda line, number, rank: f"[default{rank}]:{line}",
    "torch-rank": lambda line, number, rank: f"[rank{rank}]: {line}",
    "ray": lambda line, number, rank: f"\x1b[36m(Worker pid=40{rank}, ip=10.0.0.7)\x1b[0m {line}",
    "mpirun": lambda line, number, rank: f"[1,{rank}]<stderr>:{line}",
    "journald": lambda line, number, rank: (
        f"Jan  5 10:00:{number % 60:02} gpu-07 python[81{rank}]: {line}"
    ),
    "journald-iso": lambda line, number, rank: (
        f"{stamp(number)[:19]}+0100 gpu-0{rank} python[81]: {line}"
    ),
    "kubectl": lambda line, number, rank: f"[pod/trainer-{rank}/main] {stamp(number)} {line}",
    "compose": lambda line, number, rank: f"trainer-{rank}  | {line}",
    "journald-json": journald_json,
    "cloud-json": lambda *args: json.dumps(cloud_entry(*args)),
    "fluent-json": lambda line, number, rank: json.dumps(
        {"log": line, "stream": "stderr", "kubernetes": {"pod_name": f"trainer-{rank}"}}
    ),
    "unknown-json": lambda line, number, rank: json.dumps({"pid": rank, "x": {"payload": line}}),
}
#: These can go around the others.
OUTER = {
    "plain": lambda line, number, rank: line,
    "crlf": lambda line, number, rank: f"{line}\r",
    "quoted": lambda line, number, rank: f"> > {line}",
    "indented": lambda line, number, rank: f"    {line}  ",
    "github": lambda line, number, rank: f"{stamp(number)} {line}",
    "gh-run-view": lambda line, number, rank: f"test (3.11)\tRun tests\t{stamp(number)} {line}",
    "cri": cri,
    "docker": docker,
    "docker-partial": docker_partial,
}
#: These change the line itself, before anything goes around it.
INNER = {
    "plain": lambda line, number, rank: line,
    "colour": colour_words,
    "progress-bar": lambda line, number, rank: f"\r {number}%|██| 4/9 [00:01<00:02]\r{line}",
    "glued-bar": lambda line, number, rank: (
        f"\r[epoch {number}] 3/50 ━━━ loss: 0.6931{line}"
        if "] " in line[:90] and line[0] in "EI2"
        else line
    ),
    "no-break-spaces": lambda line, number, rank: line.replace(" ", "\xa0"),
    "nuls": lambda line, number, rank: f"{line[: number % 70]}\0\0{line[number % 70 :]}",
}


def wrap(lines, *wrappers, rank=0):
    for wrapper in wrappers:
        lines = [wrapper(line, number, rank) for number, line in enumerate(lines)]
    return lines
