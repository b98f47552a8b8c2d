"""Simulated lab sweeps of many kinds, from textbook formulas that share no code with the fits.

Each function draws a device and an instrument from a seed, and returns the columns and the true figures.
Run as a script, it prints how often the stated uncertainties cover the truth.
"""

import numpy as np

import photonsim as ps


def steps(rng, low, high, count):
    """Even or uneven, rising or falling."""
    x = np.linspace(low, high, count)
    if rng.random() < 0.3:
        x = np.sort(x + rng.uniform(-1, 1, count) * (x[1] - x[0]))
    return x[:: rng.choice([1, -1])]


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def grating(rng, nm, centre):
    """A parabola in dB, 2 to 30 dB down at the ends of the sweep."""
    peak = centre + rng.uniform(-0.15, 0.15) * np.ptp(nm)
    drop_db = min(rng.uniform(2, 30), 0.02 * np.ptp(nm) ** 2)
    return 10 ** (-(rng.uniform(5, 25) + drop_db * (2 * (nm - peak) / np.ptp(nm)) ** 2) / 10)


def read_out(rng, name, mw, units=("dBm", "mW", "uW", "V", "-V")):
    """Noise in proportion to the light, and a noise floor 25 to 50 dB below the peak."""
    floor = mw.max() * log_uniform(rng, 1e-5, 3e-3)
    mw = mw * (1 + log_uniform(rng, 1e-3, 2e-2) * rng.normal(size=len(mw))) + floor * rng.normal(size=len(mw))
    unit = rng.choice(units)
    if unit == "dBm":
        return {f"{name} (dBm)": 10 * np.log10(mw.clip(min=floor / 30))}
    return {f"{name} ({unit.strip('-')})": mw * {"mW": 1, "uW": 1e3, "V": 2.5, "-V": -2.5}[unit]}


def round_trip(nm, centre, fsr):
    """The phase, with a group index that changes by 0.01% a nm."""
    detuning = (1 / centre - 1 / nm) * centre**2
    return 2 * np.pi * detuning / fsr * (1 + 5e-5 * detuning)


def add_drop(phase, r1, r2, a):
    """Bogaerts et al., "Silicon microring resonators"."""
    below = 1 - 2 * r1 * r2 * a * np.cos(phase) + (r1 * r2 * a) ** 2
    through = (r2 * a) ** 2 - 2 * r1 * r2 * a * np.cos(phase) + r1**2
    return through / below, (1 - r1**2) * (1 - r2**2) * a / below


def ring(seed, rings=1):
    rng = np.random.default_rng(seed)
    centre, fsr = rng.uniform(1280, 1600), log_uniform(rng, 0.8, 18)
    finesse = log_uniform(rng, 3 if rings == 1 else 15 * rings, 600)
    fsr = min(fsr, 3 * finesse)
    kept = (np.sqrt(np.pi**2 / finesse**2 / 4 + 1) - np.pi / finesse / 2) ** 2
    r1 = kept ** rng.uniform(0.12, 0.85)  # under- to overcoupled
    r2 = (kept / r1) ** rng.uniform(0.3, 0.95)
    span = fsr * rng.uniform(2.6, 8)
    count = int(np.clip(span / fsr * finesse * rng.uniform(6, 40), 600, 30_000))
    nm = steps(rng, centre - span / 2, centre + span / 2, count)
    through, drop = add_drop(round_trip(nm, centre, fsr), r1, r2, kept / r1 / r2)
    gaps = rng.uniform(3, 7, rings - 1) * fsr / finesse
    for offset in np.cumsum(np.append(0, gaps)) - gaps[: rng.integers(rings)].sum():
        if abs(offset) > 1e-9:
            through *= add_drop(round_trip(nm, centre + offset, fsr), r1, r2, kept / r1 / r2)[0]
    ports = {"out1": through, "out2": drop}
    chosen = [["out1"], ["out1", "out2"], ["out2"]][rng.integers(3) if rings == 1 else 0]
    columns = {"wavelength (nm)": nm}
    for name in chosen:
        columns |= read_out(rng, name, ports[name] * grating(rng, nm, centre))
    truth = {"resonance_nm": centre, "q_loaded": centre * finesse / fsr, "fsr_nm": fsr}
    if "out1" in chosen:
        truth["extinction_db"] = -10 * np.log10(add_drop(0, r1, r2, kept / r1 / r2)[0])
    return columns, {"near_nm": centre + 0.3 * fsr / finesse}, truth


def mzi(seed):
    rng = np.random.default_rng(seed)
    centre, extinction = rng.uniform(1280, 1600), rng.uniform(3, 30)
    span, fringes = rng.uniform(10, 100), log_uniform(rng, 2.5, 300)
    nm = steps(
        rng, centre - span / 2, centre + span / 2, int(np.clip(fringes * rng.uniform(10, 100), 300, 20_000))
    )
    leak, phase = 10 ** (-extinction / 10), round_trip(nm, centre, span / fringes) / 2 + rng.uniform(0, 3)
    light = (leak + (1 - leak) * np.sin(phase) ** 2) * grating(rng, nm, centre)
    truth = {"fsr_nm": span / fringes, "extinction_db": extinction}
    return {"wavelength (um)": nm / 1e3, **read_out(rng, "out", light)}, {"near_nm": centre}, truth


def mzm(seed, bend=0.0):
    rng = np.random.default_rng(seed)
    v_pi, extinction = log_uniform(rng, 0.5, 12), rng.uniform(6, 35)
    null, periods = rng.uniform(-0.9, 0.9) * v_pi, log_uniform(rng, 0.65, 6 if bend == 0 else 0.8)
    low = null - v_pi * (0.15 + rng.random() * (2 * periods - 1.3))
    volts = steps(rng, low, low + 2 * periods * v_pi, int(periods * log_uniform(rng, 40, 1000)))
    leak, u = 10 ** (-extinction / 10), (volts - null) / v_pi
    light = leak + (1 - leak) * np.sin(np.pi / 2 * (u + bend * u * (u - 1))) ** 2
    truth = {"v_pi_v": v_pi, "v_null_v": null, "extinction_db": extinction}
    return {"bias (V)": volts, **read_out(rng, "light", 0.4 * light)}, {}, truth


def heater(seed):
    rng = np.random.default_rng(seed)
    ohm, most_mw, rise = log_uniform(rng, 50, 3000), rng.uniform(5, 60), 0.0
    drive = rng.choice(["current", "voltage", "power", "both"])
    level = steps(rng, 0.02, 1, int(log_uniform(rng, 30, 300)))
    ma = level * np.sqrt(most_mw * 1e3 / ohm)
    if drive == "both":
        rise = 0.05 / most_mw
    volts = ma * ohm / 1e3 / (1 - rise * ma**2 * ohm / 1e3)
    mw = ma * volts
    drives = {"current": {"I (mA)": ma}, "voltage": {"heater_V": volts}, "power": {"heat [W]": mw / 1e3}}
    columns = drives.get(drive) or {"I (A)": ma / 1e3, "V (V)": volts}
    options = {"resistance_ohm": ohm} if drive in ("current", "voltage") else {}
    if rng.random() < 0.5:
        efficiency = log_uniform(rng, 0.02, 1)
        nm = 1550 + efficiency * (mw + most_mw * 0.003 * rng.normal(size=len(mw)))
        return {**columns, "resonance (nm)": nm}, options, {"efficiency_nm_per_mw": efficiency}
    p_pi = most_mw / rng.uniform(1.2, 4)
    light = 0.01 + 0.99 * np.sin(np.pi / 2 * mw / p_pi + rng.uniform(0, 3)) ** 2
    return {**columns, **read_out(rng, "light", light)}, options, {"p_pi_mw": p_pi}


def detector(seed, saturation=np.inf):
    rng = np.random.default_rng(seed)
    responsivity, most_mw, count = rng.uniform(0.3, 1.1), log_uniform(rng, 0.01, 10), rng.integers(25, 200)
    mw = (
        np.geomspace(most_mw / 1e3, most_mw, count)
        if (in_db := rng.random() < 0.5)
        else steps(rng, 0, most_mw, count)
    )
    ma = responsivity * mw / (1 + (mw / most_mw / saturation) ** 6) ** (1 / 6)
    ma = ma * (1 + 0.003 * rng.normal(size=count)) + most_mw * 1e-4 * (1 + rng.normal(size=count))
    power = {"power (dBm)": 10 * np.log10(mw)} if in_db else {"power (W)": mw / 1e3}
    return (
        {**power, "current (uA)": ma * 1e3 * rng.choice([1, -1])},
        {},
        {"responsivity_a_per_w": responsivity},
    )


KINDS = {
    "ring": ("ring", ring),
    "2 to 6 rings on a bus": ("ring", lambda seed: ring(seed, 2 + seed % 5)),
    "mzi": ("mzi", mzi),
    "mzm": ("mzm", mzm),
    "mzm that is not sin²": ("mzm", lambda seed: mzm(seed, 0.35)),
    "heater": ("heater", heater),
    "detector": ("detector", detector),
    "saturating detector": ("detector", lambda seed: detector(seed, 0.7)),
}


def scores(kind, seeds):
    """Each figure's errors over its uncertainty. A refusal, or a lower bound that fails, scores inf."""
    part, make = KINDS[kind]
    found = {}
    for seed in seeds:
        columns, options, truth = make(seed)
        try:
            figures = ps.fit(part, columns, **options).figures
        except ps.InputError:
            figures = {}
        for name, true in truth.items():
            value, sigma = figures.get(name, (np.inf, 1))
            error = value - true
            if name == "v_null_v" and figures:
                error -= 2 * truth["v_pi_v"] * round(error / (2 * truth["v_pi_v"]))
            if sigma is not None or error > 0:
                found.setdefault(name, []).append(error / sigma if sigma else np.inf)
    return found


if __name__ == "__main__":
    for kind in KINDS:
        errors = np.abs(np.concatenate(list(scores(kind, range(1000, 1200)).values())))
        within = ", ".join(f"{(errors < limit).mean():.1%} within {limit}σ" for limit in (1, 2, 5))
        print(f"{kind}: {within}", flush=True)
