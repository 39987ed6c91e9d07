//! Draws `docs/burst.svg`: what each limiter admitted in the last second, as a flood comes.

use std::time::Duration;

use crate::peak::{LIMIT, SECOND, Trace};
use crate::table::US;

const PANEL: (f64, f64) = (260.0, 165.0);
const PIXELS_PER_SECOND: f64 = 55.0;
const PIXELS_PER_CALL: f64 = 0.5;
const SPAN: Duration = Duration::from_millis(3_800);

pub fn svg(traces: &[Trace]) -> String {
    let panels: String = traces.iter().enumerate().map(panel).collect();
    let (width, height) = (3.0 * PANEL.0, 2.0 * PANEL.1 + 30.0);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="#555">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="20" font-size="14" fill="#111">Calls admitted in the last second, with a limit of {LIMIT}/s</text>
{panels}</svg>
"##
    )
}

fn panel((index, trace): (usize, &Trace)) -> String {
    let (left, base) =
        (PANEL.0 * (index % 3) as f64 + 38.0, PANEL.1 * (index / 3 + 1) as f64 + 5.0);
    let start = trace.passes[0].0;
    let point = |millis| {
        let time = Duration::from_millis(millis);
        let is_inside =
            |(before, after): &&_| *after <= start + time && *before + SECOND > start + time;
        let calls = trace.passes.iter().filter(is_inside).count() as f64;
        format!("{:.1},{:.1} ", time.as_secs_f64() * PIXELS_PER_SECOND, -calls * PIXELS_PER_CALL)
    };
    let line: String = (0..SPAN.as_millis() as u64).step_by(10).map(point).collect();
    let (right, limit) =
        (SPAN.as_secs_f64() * PIXELS_PER_SECOND, f64::from(LIMIT) * PIXELS_PER_CALL);
    let tick =
        |s| format!(r#"<text x="{}" y="14">{s} s</text>"#, f64::from(s) * PIXELS_PER_SECOND - 3.0);
    let (name, peak, ticks) = (trace.name, trace.peak(), (0..4).map(tick).collect::<String>());
    let colour = if name == US { "#0a7d4f" } else { "#c2410c" };
    format!(
        r##"<g transform="translate({left} {base})">
<text y="-112" font-size="13" fill="#111">{name}: <tspan fill="{colour}" font-weight="bold">peak {peak}</tspan></text>
<polygon points="{line}{right:.1},0" fill="{colour}" fill-opacity=".15"/><polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>
<path d="M0 0H{right:.1}" stroke="#999"/><path d="M0 -{limit}H{right:.1}" stroke="#111" stroke-dasharray="3 3"/>
<text x="-24" y="{}">{LIMIT}</text><text x="-24" y="{}">{}</text>{ticks}
</g>
"##,
        4.0 - limit,
        4.0 - 2.0 * limit,
        2 * LIMIT,
    )
}
