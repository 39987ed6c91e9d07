// Fetches the figures once a second from the page's own address.

const POLL_MILLIS = 1000;
const TIMEOUT_MILLIS = 5000;

// The page's own query stays, since it may carry a token for whatever guards the dashboard.
const reportUrl = `${location.origin}${location.pathname}${location.search ? `${location.search}&` : "?"}json`;
let lastHeard = null;

async function fetchReport() {
  let response;
  try {
    response = await fetch(reportUrl, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MILLIS) });
    if (response.ok) return { report: await response.json() };
  } catch {
    return { problem: response ? "The server's answer is unreadable" : "The server is not answering" };
  }
  return { problem: `The server answers ${response.status}` };
}

function showLink(problem) {
  const age = lastHeard ? ` Figures are from ${lastHeard.toLocaleTimeString()}.` : "";
  document.body.dataset.link = problem ? "lost" : "live";
  document.title = problem ? "Rate limits (offline)" : "Rate limits";
  setText(byId("link"), problem ? `${problem}.${age} Retrying…` : "Live");
}

async function refresh() {
  const { report, problem } = await fetchReport();
  if (report) {
    lastHeard = new Date();
    showReport(report);
  }
  showLink(problem);
}

async function poll() {
  const started = performance.now();
  try {
    // A tab that nobody sees costs the server nothing.
    if (!document.hidden || lastHeard === null) await refresh();
  } finally {
    setTimeout(poll, Math.max(POLL_MILLIS / 2, started + POLL_MILLIS - performance.now()));
  }
}

poll();
