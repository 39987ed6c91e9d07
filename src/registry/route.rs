use std::error::Error;
use std::fmt;
use std::str::FromStr;

use http::Method;
use percent_encoding::percent_decode_str;

/// Which requests a [`Registry`](crate::Registry) sends to a rule. It parses from text:
///
/// | Text | Matches |
/// |---|---|
/// | `*` | every request, as does `Route::default()` |
/// | `/users/{id}` | a template, as in axum; the parameters' names do not matter |
/// | `/api/*` | `/api` and all below it |
/// | `/files/{*path}` | all below `/files` |
/// | `/shop.Cart/Add`, `/shop.Cart/*` | a gRPC method, and a whole service |
/// | `POST /login`, `POST *` | the same, for one HTTP method; `GET` also matches `HEAD` |
///
/// Paths are whole, also inside axum's `nest`, and percent-escapes are decoded. An empty
/// segment is left out, or fills a parameter. A path with `.` or `..` segments matches both as it
/// is and with those resolved.
///
/// Inside a `Router`, a parameter does not match a segment that the app
/// routes by name: `/users/{id}` leaves out `/users/me` if that is a route of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub(super) method: Option<Method>,
    pub(super) segments: Vec<Segment>,
    pub(super) is_exact: bool,
    /// As it was written.
    path: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Segment {
    Literal(Box<[u8]>),
    Parameter,
    /// The first segment of `{*rest}`.
    Any,
}

const MAX_SEGMENTS: usize = 64;
const METHODS: [&str; 10] =
    ["GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE", "QUERY"];

impl Route {
    pub(super) fn is_everything(&self) -> bool {
        self.method.is_none() && self.segments.is_empty() && !self.is_exact
    }

    pub(super) fn has_trailing_slash(&self) -> bool {
        self.path.as_ref().is_some_and(|path| path.ends_with('/'))
    }
}

pub(super) fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').filter(|segment| !segment.is_empty())
}

impl FromStr for Route {
    type Err = ParseRouteError;

    fn from_str(text: &str) -> Result<Self, ParseRouteError> {
        let (method, path) = match *text.split_whitespace().take(3).collect::<Vec<_>>() {
            [path] => (None, path),
            [method, path] => (Some(parse_method(method)?), path),
            _ => return Err(fault(text, "is not a path, or a method and a path")),
        };
        if path == "*" {
            return Ok(Self { method, ..Self::default() });
        }
        if !path.starts_with('/') {
            return Err(fault(path, "does not start with `/`"));
        }
        if path.contains(['?', '#']) {
            return Err(fault(path, "has a query or a fragment, which routes do not see"));
        }
        let mut route =
            Self { method, segments: Vec::new(), is_exact: true, path: Some(path.into()) };
        for text in segments(path) {
            if !route.is_exact {
                return Err(fault(path, "goes on after a wildcard"));
            }
            if route.segments.len() == MAX_SEGMENTS {
                return Err(fault(path, "has over 64 segments"));
            }
            let segment = (text != "*").then(|| parse_segment(text)).transpose()?;
            route.is_exact = !matches!(segment, None | Some(Segment::Any));
            route.segments.extend(segment);
        }
        Ok(route)
    }
}

fn parse_method(text: &str) -> Result<Method, ParseRouteError> {
    // Any word could be a method, so a typo would quietly match nothing.
    let known = METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(text));
    known.and_then(|method| method.parse().ok()).ok_or_else(|| fault(text, "is not an HTTP method"))
}

fn parse_segment(text: &str) -> Result<Segment, ParseRouteError> {
    let name = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    match name.filter(|name| !name.contains(['{', '}'])) {
        Some(name) if name.starts_with('*') => Ok(Segment::Any),
        Some(_) => Ok(Segment::Parameter),
        None if text.starts_with([':', '<']) => {
            Err(fault(text, "is not how a parameter is written"))
        }
        None if text.contains(['{', '}', '*']) => {
            Err(fault(text, "has a parameter or `*` that is not the whole segment"))
        }
        None => Ok(Segment::Literal(percent_decode_str(text).collect())),
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.as_deref().unwrap_or("*");
        match &self.method {
            Some(method) => write!(f, "{method} {path}"),
            None => f.write_str(path),
        }
    }
}

/// Text that is not a [`Route`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseRouteError {
    part: String,
    problem: &'static str,
}

fn fault(part: &str, problem: &'static str) -> ParseRouteError {
    ParseRouteError { part: part.chars().take(60).collect(), problem }
}

impl fmt::Display for ParseRouteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let right_form = "`POST /login`, `/users/{id}`, `/api/*` or `/shop.Cart/Add`";
        write!(f, "invalid route: {:?} {}; write one such as {right_form}", self.part, self.problem)
    }
}

impl Error for ParseRouteError {}
