// Works out a graph of `uqcore/emulators/portable`. A matrix is {rows, width, data}, row by row.

function matrix(rows, width, data = new Float64Array(rows * width)) {
  return { rows, width, data };
}

function unpacked({ rows, bytes }) {
  const data = new Float64Array(Uint8Array.from(atob(bytes), (c) => c.charCodeAt(0)).buffer);
  return matrix(rows, data.length / rows, data);
}

const mapped = (f) => (a) => matrix(a.rows, a.width, a.data.map(f));

// A single row or column is repeated to fit the other matrix.
const paired = (f) => (a, b) => {
  const out = matrix(Math.max(a.rows, b.rows), Math.max(a.width, b.width));
  const [stepA, stepB] = [a.width > 1 ? 1 : 0, b.width > 1 ? 1 : 0];
  for (let i = 0, k = 0; i < out.rows; i++) {
    let p = a.rows > 1 ? i * a.width : 0;
    let q = b.rows > 1 ? i * b.width : 0;
    for (let j = 0; j < out.width; j++, p += stepA, q += stepB) out.data[k++] = f(a.data[p], b.data[q]);
  }
  return out;
};

const rowOf = (a, i) => (a.rows > 1 ? a.data.subarray(i * a.width, (i + 1) * a.width) : a.data);

function product(a, b) {
  const out = matrix(a.rows, b.width);
  for (let i = 0; i < a.rows; i++) {
    const row = rowOf(out, i);
    for (let k = 0; k < a.width; k++) {
      const factor = a.data[i * a.width + k];
      for (let j = 0, q = k * b.width; j < b.width; j++) row[j] += factor * b.data[q++];
    }
  }
  return out;
}

function gathered(a, positions) {
  const out = matrix(a.rows, positions.width);
  for (let i = 0; i < a.rows; i++) rowOf(out, i).set(positions.data.map((j) => a.data[i * a.width + j]));
  return out;
}

function joined(...parts) {
  const out = matrix(parts[0].rows, parts.reduce((width, part) => width + part.width, 0));
  for (let i = 0, k = 0; i < out.rows; i++) {
    for (const part of parts) {
      out.data.set(rowOf(part, i), k);
      k += part.width;
    }
  }
  return out;
}

// The transposed inverse of L, where L L' is `a` with `diagonal` added.
function whitener(a, diagonal) {
  const n = a.rows;
  const [lower, out] = [matrix(n, n), matrix(n, n)];
  const dot = (u, v, from, to) => {
    let sum = 0;
    for (let k = from; k < to; k++) sum += u[k] * v[k];
    return sum;
  };
  for (let i = 0; i < n; i++) {
    const row = rowOf(lower, i);
    for (let j = 0; j < i; j++) {
      const other = rowOf(lower, j);
      row[j] = (a.data[i * n + j] - dot(row, other, 0, j)) / other[j];
    }
    // But for rounding, a pivot is at least what was added to it.
    row[i] = Math.sqrt(Math.max(a.data[i * n + i] - dot(row, row, 0, i), 0) + diagonal.data[i]);
    for (let j = 0; j <= i; j++) {
      const column = rowOf(out, j);
      column[i] = ((i === j ? 1 : 0) - dot(row, column, j, i)) / row[i];
    }
  }
  return out;
}

// The p-quantile of a mixture, by bisection. Each part is a weight, quantiles at `rungs`, and limits.
function quantile(p, rungs, ...parts) {
  const [weights, ladders, limits] = [0, 1, 2].map((place) => parts.filter((_, k) => k % 3 === place));
  const below = (ladder, [floor, ceiling], y) => {
    if (y < floor || y >= ceiling) return y < floor ? 0 : 1;
    const k = ladder.findIndex((value) => value > y);
    if (k <= 0) return k < 0 ? 1 : 0;
    const share = (y - ladder[k - 1]) / (ladder[k] - ladder[k - 1]);
    return rungs.data[k - 1] + share * (rungs.data[k] - rungs.data[k - 1]);
  };
  const out = matrix(ladders[0].rows, 1);
  for (let i = 0; i < out.rows; i++) {
    const rows = ladders.map((ladder) => rowOf(ladder, i));
    const held = (y, k) => Math.min(Math.max(y, limits[k].data[0]), limits[k].data[1]);
    let low = Math.min(...rows.map((row, k) => held(row[0], k)));
    let high = Math.max(...rows.map((row, k) => held(row.at(-1), k)));
    const shares = weights.map((weight) => rowOf(weight, i)[0]);
    const cdf = (y) => rows.reduce((sum, row, k) => sum + shares[k] * below(row, limits[k].data, y), 0);
    if (cdf(low) >= p.data[0]) high = low; // exactly on a floor
    for (let halvings = 0; halvings < 60; halvings++) {
      const middle = (low + high) / 2;
      if (cdf(middle) < p.data[0]) low = middle;
      else high = middle;
    }
    out.data[i] = high;
  }
  return out;
}

const OPERATIONS = {
  Add: paired((a, b) => a + b),
  Sub: paired((a, b) => a - b),
  Mul: paired((a, b) => a * b),
  Div: paired((a, b) => a / b),
  Pow: paired(Math.pow),
  Min: paired(Math.min),
  Max: paired(Math.max),
  Less: paired((a, b) => (a < b ? 1 : 0)),
  Abs: mapped(Math.abs),
  Exp: mapped(Math.exp),
  Log: mapped(Math.log),
  Sqrt: mapped(Math.sqrt),
  Sin: mapped(Math.sin),
  Tanh: mapped(Math.tanh),
  MatMul: product,
  Gather: gathered,
  Concat: joined,
  Whitener: whitener,
  Quantile: quantile,
};

// Returns a function from points to the named results. What no point changes is worked out now.
function compiled({ steps, results }) {
  const [fixed, moving] = [[], []];
  const [moves, lastUse] = [[], []];
  steps.forEach((step, k) => {
    const given = Array.isArray(step) ? step.slice(1) : [];
    moves[k] = step[0] === "Input" || given.some((j) => moves[j]);
    (moves[k] ? moving : fixed).push(k);
  });
  for (const k of [...fixed, ...moving]) {
    if (Array.isArray(steps[k])) for (const j of steps[k].slice(1)) lastUse[j] = k;
  }
  for (const k of Object.values(results)) lastUse[k] = -1;

  function run(order, values, x) {
    for (const k of order) {
      if (!Array.isArray(steps[k])) {
        values[k] = unpacked(steps[k]);
        continue;
      }
      const [operation, ...given] = steps[k];
      values[k] = operation === "Input" ? x : OPERATIONS[operation](...given.map((j) => values[j]));
      for (const j of given) if (lastUse[j] === k) values[j] = null;
    }
    return values;
  }
  const prepared = run(fixed, new Array(steps.length));
  return (x) => {
    const values = run(moving, prepared.slice(), x);
    return Object.fromEntries(Object.entries(results).map(([name, k]) => [name, values[k]]));
  };
}
