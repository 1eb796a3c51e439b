// Polls /status and draws it. Anything in it may come from a worker, so no value is trusted to have
// its type, and every string reaches the page as a text node or a tooltip.
"use strict";

const POLL_MS = 1000;
const POLL_BYTES_PER_MS = 500; // a large fleet is polled less often
const TIMEOUT_MS = 5000;
const PAGE_ROWS = 50;
const MAX_INCIDENTS = 50;
const MAX_RANKS = 64;
const MAX_TEXT = 400;
const MAP_FROM_WORKERS = 9;
const HISTORY_POINTS = 60;
const PASSING_STATES = new Set(["unknown", "loading", "draining"]);
const TONE_ORDER = {bad: 0, busy: 1, good: 2};

const byId = id => document.getElementById(id);
const byName = new Intl.Collator("en", {numeric: true}).compare;
const page = {workers: [], rows: PAGE_ROWS, history: new Map(), heardAt: null, key: "", polls: 0};

// Reading

const text = value =>
  typeof value !== "string" ? "" : value.length > MAX_TEXT ? value.slice(0, MAX_TEXT) + "…" : value;
const number = value => (Number.isFinite(value) ? value : null);
const list = value => (Array.isArray(value) ? value.filter(item => item != null) : []);
const count = value => (number(value) === null ? "–" : value.toLocaleString("en"));
const percent = value => (value === null ? "–" : `${Math.round(value * 100)}%`);
const known = values => values.filter(value => value !== null);
const sum = values => (known(values).length ? known(values).reduce((a, b) => a + b) : null);
const joined = parts => parts.filter(Boolean).join(" · ");
const factor = value => (number(value) > 1 ? `${value.toFixed(1)}×` : "");
const ago = seconds => (seconds < 120 ? `${Math.round(seconds)} s ago` : `${Math.round(seconds / 60)} min ago`);
const weightsAge = rank => (number(rank.weights?.passes) ? number(rank.weights.age_s) : null);

function readChecks(status) {
  const ages = list(status.ranks).slice(0, MAX_RANKS).map(weightsAge);
  return [
    number(status.probe?.age_s) !== null && `probed ${ago(status.probe.age_s)}`,
    ages.length > 0 && !ages.includes(null) && `weights checked ${ago(Math.max(...ages))}`,
  ].filter(Boolean).join("\n");
}

// The rank that keeps the worker from serving, and a word for it.
function readCulprit(status, incident) {
  const isWrong = incident?.reason === "wrong_values" && ["restarting", "set_aside"].includes(status.state);
  if (!incident || incident.rank === null || !(isWrong || status.state === "stalled")) return null;
  return {rank: incident.rank, word: isWrong ? "wrong" : "stuck"};
}

function readWorker(entry) {
  const status = entry.status ?? {};
  const state = entry.suspected === true ? "suspected" : text(entry.state) || "unknown";
  const url = text(entry.url);
  const incidents = list(status.incidents).map(incident => ({
    url,
    time: Date.parse(text(incident.time)) || 0,
    reason: text(incident.reason),
    rank: number(incident.rank),
    message: text(incident.message),
    gpus: list(incident.gpus).slice(0, MAX_RANKS).map(
      gpu => `GPU of rank ${count(gpu.rank)}: ${text(gpu.summary)}`),
  }));
  const slowdown = factor(entry.slowdown) || factor(status.slowdown);
  const models = list(entry.models).map(text);
  const warmth = number(entry.warmth) ?? 1;
  const routable = entry.routable === true;
  const isFine = routable && state !== "suspected" && state !== "penalised" && !slowdown;
  return {
    url, state, routable, incidents,
    slow: routable && slowdown ? `${slowdown} slow` : "",
    checks: readChecks(status),
    tone: isFine ? "good" : routable || PASSING_STATES.has(state) ? "busy" : "bad",
    about: joined([text(entry.engine), text(models.join(", ")) || text(status.model)]),
    detail: joined([
      text(entry.message) || text(status.message),
      routable && warmth < 1 && `warming up, ${percent(warmth)}`,
      number(status.restarts) && `restarts: ${status.restarts}`,
    ]),
    inFlight: number(entry.in_flight),
    running: number(status.load?.running),
    waiting: number(status.load?.waiting),
    kvUsage: number(status.load?.kv_usage),
    ranks: list(status.ranks).slice(0, MAX_RANKS),
    culprit: readCulprit(status, incidents.at(-1)),
  };
}

// Drawing. A view is a string, or [tag, attributes, ...views].

function create(view) {
  if (typeof view === "string") return document.createTextNode(view);
  const isSvg = view[0] === "svg" || view[0] === "polyline";
  return isSvg ? document.createElementNS("http://www.w3.org/2000/svg", view[0])
               : document.createElement(view[0]);
}

// Changes only what differs, so that a selection or a tooltip outlives a poll.
function draw(parent, views) {
  let node = parent.firstChild;
  for (const view of views.filter(Boolean)) {
    const isText = typeof view === "string";
    if (!node || (node.localName ?? "") !== (isText ? "" : view[0]))
      node = parent.insertBefore(create(view), node);
    if (isText) {
      if (node.data !== view) node.data = view;
    } else {
      const [, attributes, ...children] = view;
      for (const name of node.getAttributeNames())
        if (!(name in attributes)) node.removeAttribute(name);
      for (const [name, value] of Object.entries(attributes))
        if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
      draw(node, children);
    }
    node = node.nextSibling;
  }
  while (node?.nextSibling) node.nextSibling.remove();
  node?.remove();
}

const pill = (tone, label) => ["bdi", {class: `pill ${tone}`}, label];

function totalView(label, value, shown = count(value), tone = "") {
  const history = [...(page.history.get(label) ?? []), value ?? 0].slice(-HISTORY_POINTS);
  page.history.set(label, history);
  const top = Math.max(1, ...history);
  const points = history.map((each, i) => `${i},${1 - each / top}`);
  return ["div", {class: `card total ${tone}`},
    ["span", {class: "faint"}, label],
    ["b", {}, shown],
    ["svg", {viewBox: `0 0 ${Math.max(1, history.length - 1)} 1`, preserveAspectRatio: "none"},
      ["polyline", {points: points.join(" ")}]]];
}

function drawTotals(status) {
  const all = page.workers;
  // A worker that is out of service may still show the last load that it reported.
  const serving = all.filter(worker => worker.routable);
  const kvUsages = known(serving.map(worker => worker.kvUsage));
  const kvUsage = kvUsages.length ? sum(kvUsages) / kvUsages.length : null;
  const tone = serving.length === 0 ? "bad" : serving.length < all.length ? "busy" : "";
  const share = `${count(serving.length)} of ${count(all.length)}`;
  draw(byId("totals"), [
    totalView("Workers routable", serving.length, share, tone),
    totalView("In flight", number(status.in_flight)),
    totalView("Queued in router", number(status.queued)),
    totalView("Running", sum(serving.map(worker => worker.running))),
    totalView("Waiting on workers", sum(serving.map(worker => worker.waiting))),
    totalView("Mean KV cache use", kvUsage, percent(kvUsage)),
  ]);
  const setbacks = joined([
    number(status.moves?.slow) && `${count(status.moves.slow)} moved off slow workers`,
    number(status.moves?.queued) && `${count(status.moves.queued)} moved off busy workers`,
    number(status.queue_timeouts) && `${count(status.queue_timeouts)} timed out waiting`,
  ]);
  byId("setbacks").hidden = !setbacks;
  draw(byId("setbacks"), [`Requests since the router's start: ${setbacks}`]);
  document.title = `${share} workers · Lockstep`;
}

function drawWaiting(groups) {
  byId("queue").hidden = groups.length === 0;
  draw(byId("waiting"), groups.slice(0, PAGE_ROWS).map(group => ["tr", {},
    ["td", {class: "number short"}, count(group.count)],
    ["td", {class: "number short"}, `${count(group.longest_s)} s`],
    ["td", {class: "address"}, text(group.model) || "–"],
    ["td", {class: "short"}, pill("busy", text(group.reason))],
    ["td", {class: "message"}, text(group.message), ["div", {class: "detail"}, text(group.worker)]]]));
}

function rankView(worker, rank) {
  const isCulprit = worker.culprit !== null && rank.rank === worker.culprit.rank;
  const slowdown = factor(rank.slowdown);
  const title = joined([
    `pid ${number(rank.pid) ?? "–"}`,
    `step ${count(rank.step)}`,
    `last progress ${count(rank.idle_s)} s ago`,
    weightsAge(rank) !== null && `weights checked ${ago(weightsAge(rank))}`,
  ]);
  return ["div", {class: isCulprit ? "rank bad" : slowdown ? "rank busy" : "rank", title},
    ["div", {}, ["b", {}, `rank ${count(rank.rank)}`], " ", ["bdi", {}, text(rank.device)],
      isCulprit ? ` · ${worker.culprit.word}` : slowdown && ` · ${slowdown}`],
    ["div", {class: isCulprit ? "" : "faint"},
      joined([text(rank.phase), number(rank.layer) !== null && `layer ${rank.layer}`])]];
}

function workerView(worker) {
  return ["tr", {},
    ["td", {}, ["div", {class: "address"}, worker.url], ["div", {class: "detail"}, worker.about],
      ["div", {class: "detail checks"}, worker.checks]],
    ["td", {}, pill(worker.tone, worker.state), worker.slow && pill("busy", worker.slow),
      ["div", {class: "detail"}, worker.detail]],
    ...[worker.inFlight, worker.running, worker.waiting].map(
      value => ["td", {class: "number short"}, count(value)]),
    ["td", {class: "short"},
      worker.kvUsage !== null && ["progress", {value: worker.kvUsage}], percent(worker.kvUsage)],
    ["td", {}, ["div", {class: "ranks"}, ...worker.ranks.map(rank => rankView(worker, rank))]]];
}

function drawWorkers(workers) {
  const shown = workers.toSorted((a, b) => TONE_ORDER[a.tone] - TONE_ORDER[b.tone]).slice(0, page.rows);
  draw(byId("workers"), shown.map(workerView));
  draw(byId("map"), page.workers.length < MAP_FROM_WORKERS ? [] : page.workers.map(
    worker => ["i", {class: worker.tone, title: `${worker.url} ${worker.state}`, "data-url": worker.url}]));
  byId("more").hidden = shown.length === workers.length;
  byId("workers-note").textContent =
    page.workers.length === 0 ? "The router has found no workers yet."
    : workers.length === 0 ? "No worker matches the filter."
    : shown.length < workers.length ? `${count(shown.length)} of ${count(workers.length)}, those in trouble first.`
    : "";
}

function drawIncidents(workers) {
  const all = workers.flatMap(worker => worker.incidents).reverse().sort((a, b) => b.time - a.time);
  draw(byId("incidents"), all.slice(0, MAX_INCIDENTS).map(incident => ["tr", {},
    ["td", {class: "short faint"}, incident.time ? new Date(incident.time).toLocaleString() : "–"],
    ["td", {class: "short address"}, incident.url],
    ["td", {class: "short"}, pill(incident.reason === "rank_slow" ? "busy" : "bad", incident.reason)],
    ["td", {class: "message"}, incident.message,
      ...incident.gpus.map(gpu => ["div", {class: "faint"}, gpu])]]));
  byId("incidents-note").textContent =
    all.length === 0 ? "None."
    : all.length > MAX_INCIDENTS ? `The last ${MAX_INCIDENTS} of ${count(all.length)}.`
    : "";
}

function drawTables() {
  const words = byId("filter").value.toLowerCase().split(" ");
  const workers = page.workers.filter(worker => {
    const description = `${worker.url} ${worker.about} ${worker.state} ${worker.slow}`.toLowerCase();
    return words.every(word => description.includes(word));
  });
  drawWorkers(workers);
  drawIncidents(workers);
}

function showStatus(status) {
  page.workers = list(status.workers).map(readWorker).sort((a, b) => byName(a.url, b.url));
  page.heardAt = new Date();
  const tone = status.state === "ready" ? "good" : status.state === "draining" ? "busy" : "bad";
  draw(byId("router"), [pill(tone, text(status.state)), ["span", {class: "faint"}, text(status.version)]]);
  drawTotals(status);
  drawWaiting(list(status.waiting));
  drawTables();
  byId("updated").textContent = `Updated ${page.heardAt.toLocaleTimeString()}`;
  byId("view").classList.remove("stale");
  byId("view").hidden = false;
  byId("failure").hidden = byId("unlock").hidden = true;
}

function showFailure(cause) {
  const age = page.heardAt ? ` What follows is from ${page.heardAt.toLocaleTimeString()}.` : "";
  draw(byId("failure"), [`The router cannot be reached: ${cause}. Trying again.${age}`]);
  draw(byId("router"), [pill("bad", "unreachable")]);
  document.title = "Unreachable · Lockstep";
  byId("view").classList.add("stale");
  byId("failure").hidden = false;
}

function askForKey() {
  byId("key-note").textContent =
    page.key ? "That key is not correct." : "It is kept until this tab is closed.";
  draw(byId("router"), []);
  byId("view").hidden = byId("failure").hidden = true;
  byId("unlock").hidden = false;
  byId("key").select();
}

// Polling

// A browser may be set to refuse storage. The key then lasts until the page is loaded again.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

async function fetchStatus() {
  try {
    // A relative address, so that the page works under a proxy's prefix.
    const response = await fetch("status", {
      cache: "no-store",
      headers: page.key ? {Authorization: `Bearer ${page.key}`} : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.status === 401) return {isLocked: true};
    if (!response.ok) return {failure: `HTTP ${response.status}`};
    const body = await response.text();
    return {status: JSON.parse(body) ?? {}, bytes: body.length};
  } catch (error) {
    const causes = {TypeError: "the connection failed", SyntaxError: "its answer is not JSON"};
    return {failure: causes[error.name] ?? `no answer in ${TIMEOUT_MS / 1000} s`};
  }
}

// Only the latest call goes on, so calling this at any time leaves one chain of polls.
async function poll() {
  const turn = ++page.polls;
  const {status, bytes = 0, failure, isLocked} = await fetchStatus();
  if (turn !== page.polls) return;
  if (isLocked) return askForKey();
  setTimeout(() => turn === page.polls && !document.hidden && poll(),
             Math.max(POLL_MS, bytes / POLL_BYTES_PER_MS));
  if (failure) showFailure(failure);
  else showStatus(status);
}

byId("unlock").addEventListener("submit", event => {
  event.preventDefault();
  page.key = byId("key").value.trim();
  withStorage(storage => storage.setItem("key", page.key));
  poll();
});
byId("filter").addEventListener("input", drawTables);
byId("map").addEventListener("click", event => {
  byId("filter").value = event.target.dataset.url ?? "";
  drawTables();
});
byId("more").addEventListener("click", () => {
  page.rows += 4 * PAGE_ROWS;
  drawTables();
});
document.addEventListener("visibilitychange", () => document.hidden || poll());

page.key = withStorage(storage => storage.getItem("key")) ?? "";
poll();
