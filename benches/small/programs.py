"""Programs in plain NumPy, written as people in each field write them. Each returns its result."""

from typing import Any

import numpy as np
from profile_discriminant import CLASSES, FEATURES

Array = np.ndarray[Any, Any]


def pendulum() -> Array:
    """Mechanics: a double pendulum, by the Runge-Kutta method."""

    def slope(state: Array) -> Array:
        one, other, speed, other_speed = state
        sine, cosine = np.sin(one - other), np.cos(one - other)
        pull = -(other_speed**2) * sine - 2 * 9.81 * np.sin(one)
        other_pull = speed**2 * sine - 9.81 * np.sin(other)
        change = np.array([pull - cosine * other_pull, 2 * other_pull - cosine * pull])
        return np.concatenate((state[2:], change / (2 - cosine**2)))

    state, step = np.array([2.0, 1.0, 0.0, 0.0]), 0.001
    for _ in range(3000):
        k1 = slope(state)
        k2 = slope(state + 0.5 * step * k1)
        k3 = slope(state + 0.5 * step * k2)
        k4 = slope(state + step * k3)
        state = state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state


def kalman() -> Array:
    """Tracking: a Kalman filter for a point in the plane."""
    motion, sensor = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    drift, noise = 0.01 * np.eye(4), 0.5 * np.eye(2)
    state, spread = np.zeros(4), np.eye(4)
    for seen in np.random.default_rng(1).normal(size=(4000, 2)).cumsum(axis=0):
        state = motion @ state
        spread = motion @ spread @ motion.T + drift
        gain = spread @ sensor.T @ np.linalg.inv(sensor @ spread @ sensor.T + noise)
        state = state + gain @ (seen - sensor @ state)
        spread = (np.eye(4) - gain @ sensor) @ spread
    return state


def planets() -> Array:
    """Astronomy: eight bodies under gravity."""
    rng = np.random.default_rng(1)
    place, speed, mass = rng.normal(size=(8, 3)), rng.normal(size=(8, 3)) / 9, rng.random(8)
    for _ in range(4000):
        apart = place[np.newaxis, :, :] - place[:, np.newaxis, :]
        weight = mass / (np.sum(apart**2, axis=-1) + 0.01) ** 1.5
        speed += 0.001 * (apart * weight[:, :, np.newaxis]).sum(axis=1)
        place += 0.001 * speed
    return place


def rays() -> Array:
    """Graphics: a ray tracer, one pixel at a time."""

    def unit(vector: Array) -> Any:
        return vector / np.linalg.norm(vector)

    def distance(origin: Array, way: Array, centre: Array, radius: float) -> Any:
        half = np.dot(way, origin - centre)
        inside = half * half - np.dot(origin - centre, origin - centre) + radius**2
        return -half - np.sqrt(inside) if inside > 0 else np.inf

    balls = [
        (np.array([x, 0.1 * x, 3.0]), 0.9, np.array([0.5 + x / 4, 0.4, 0.9]))
        for x in (-1.5, 0, 1.5)
    ]
    eye, light, image = np.zeros(3), np.array([5.0, 5.0, -3.0]), np.zeros((60, 80, 3))
    for row, y in enumerate(np.linspace(0.4, -0.4, 60)):
        for column, x in enumerate(np.linspace(-0.8, 0.8, 80)):
            way = unit(np.array([x, y, 1.0]))
            distances = [distance(eye, way, centre, radius) for centre, radius, _ in balls]
            if min(distances) < np.inf:
                centre, _, colour = balls[distances.index(min(distances))]
                point = eye + min(distances) * way
                shade = max(np.dot(unit(point - centre), unit(light - point)), 0)
                image[row, column] = np.clip(0.05 + shade * colour, 0, 1)
    return image


def network() -> Array:
    """Machine learning: a small neural network, trained on one example at a time."""
    rng = np.random.default_rng(1)
    first, second = rng.normal(size=(16, 4)) / 2, rng.normal(size=(3, 16)) / 4
    bias = np.zeros(16)
    for x, label in zip(rng.normal(size=(4000, 4)), rng.integers(3, size=4000), strict=True):
        hidden = np.tanh(first @ x + bias)
        scores = second @ hidden
        error = np.exp(scores - scores.max())
        error /= error.sum()
        error[label] -= 1
        back = (second.T @ error) * (1 - hidden**2)
        second -= 0.01 * np.outer(error, hidden)
        first -= 0.01 * np.outer(back, x)
        bias -= 0.01 * back
    return first


def robot_arm() -> Array:
    """Robotics: inverse kinematics of an arm with three joints."""

    def tip(angles: Array) -> Array:
        pose = np.eye(4)
        for angle, twist in zip(angles, (np.pi / 2, 0.0, 0.0), strict=True):
            c, s, ct, st = np.cos(angle), np.sin(angle), np.cos(twist), np.sin(twist)
            pose = pose @ np.array(
                [[c, -s * ct, s * st, c], [s, c * ct, -c * st, s], [0, st, ct, 0], [0, 0, 0, 1]]
            )
        return pose[:3, 3]

    angles = np.array([0.1, 0.5, 0.5])
    for time in np.linspace(0, 3, 1000):
        now, slopes = tip(angles), np.zeros((3, 3))
        for joint in range(3):
            nudged = angles.copy()
            nudged[joint] += 1e-6
            slopes[:, joint] = (tip(nudged) - now) / 1e-6
        angles += np.linalg.solve(slopes, np.array([2 * np.cos(time), 2 * np.sin(time), 1.0]) - now)
    return angles


def sampler() -> Array:
    """Statistics: Metropolis sampling of a logistic regression."""
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(40, 3)), rng.integers(2, size=40)

    def likelihood(weights: Array) -> Any:
        odds = x @ weights
        return np.sum(y * odds - np.log1p(np.exp(odds))) - 0.5 * weights.dot(weights)

    chain, best = np.zeros((8000, 3)), likelihood(np.zeros(3))
    for step in range(1, len(chain)):
        proposal = chain[step - 1] + rng.normal(scale=0.3, size=3)
        value = likelihood(proposal)
        if np.log(rng.random()) < value - best:
            chain[step], best = proposal, value
        else:
            chain[step] = chain[step - 1]
    return chain


def viterbi() -> Array:
    """Bioinformatics: the likeliest path through a hidden Markov model."""
    rng = np.random.default_rng(1)
    moves, emits = np.log(rng.dirichlet(np.ones(6), 6)), np.log(rng.dirichlet(np.ones(4), 6))
    letters, score = rng.integers(4, size=15_000), np.zeros(6)
    came_from = np.empty((len(letters), 6), dtype=int)
    for place, letter in enumerate(letters):
        options = score[:, None] + moves
        came_from[place] = options.argmax(axis=0)
        score = options.max(axis=0) + emits[:, letter]
    return came_from


def heat() -> Array:
    """Engineering: heat in a plate of 16 by 16 cells."""
    plate = np.zeros((16, 16))
    plate[0, :] = 100
    for _ in range(6000):
        old = plate.copy()
        plate[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        if np.abs(plate - old).max() < 0:
            break
    return plate


def learner() -> Array:
    """Reinforcement learning: a table of values for a walk on a grid."""
    rng = np.random.default_rng(1)
    values, moves = np.zeros((6, 6, 4)), np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    place = np.array([0, 0])
    for _ in range(6000):
        action = rng.integers(4) if rng.random() < 0.2 else np.argmax(values[tuple(place)])
        new = np.clip(place + moves[action], 0, 5)
        is_done = np.array_equal(new, (5, 5))
        target = is_done + 0.9 * np.max(values[new[0], new[1]])
        values[place[0], place[1], action] += 0.1 * (target - values[place[0], place[1], action])
        place = np.array([0, 0]) if is_done else new
    return values


def portfolio() -> Array:
    """Finance: a daily backtest, with weights from the last 20 days."""
    returns = np.random.default_rng(1).normal(0.0005, 0.01, (2500, 5))
    weights, wealth = np.full(5, 0.2), [1.0]
    for day in range(20, len(returns)):
        window = returns[day - 20 : day]
        signal = np.where(window.mean(axis=0) > 0, 1 / window.std(axis=0), 0.0)
        wanted = signal / signal.sum() if signal.any() else np.zeros(5)
        wealth.append(
            wealth[-1] * (1 + wanted @ returns[day] - 0.001 * np.abs(wanted - weights).sum())
        )
        weights = wanted
    return np.array(wealth)


def row_by_row() -> Array:
    """The inner loop of the worked example in docs/profiling.md."""
    rng = np.random.default_rng(1)
    weights, offsets = rng.normal(size=(CLASSES, FEATURES)), rng.normal(size=CLASSES)
    rows, labels = rng.normal(size=(500, FEATURES)), rng.integers(CLASSES, size=500)
    correct = 0
    for _ in range(60):
        for row, label in zip(rows, labels, strict=True):
            correct += np.argmax(np.dot(weights, row) + offsets) == label
    return np.array(correct)


PROGRAMS = [
    pendulum, kalman, planets, rays, network, robot_arm, sampler, viterbi, heat, learner,
    portfolio, row_by_row,
]  # fmt: skip
