//! Finds the routes that match a request, in a time that does not depend on how many there are.
//!
//! Servers and proxies disagree on what an unusual path means. So a limit matches if any reading of
//! its dot segments and empty segments does, and an exemption only if the path has a single reading.

use ahash::AHashMap;
use axum::extract::OriginalUri;
use http::{Method, Request};
use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::path;
use super::route::{Route, Segment};

/// The numbers of the matching routes, ascending.
pub(super) type Matches = SmallVec<usize, 4>;

/// A tree of path segments.
#[derive(Default)]
pub(crate) struct Matcher {
    literals: AHashMap<Box<[u8]>, Self>,
    parameter: Option<Box<Self>>,
    any: Option<Box<Self>>,
    ending_here: Vec<Target>,
    from_here_on: Vec<Target>,
}

struct Target {
    number: usize,
    method: Option<Method>,
    has_trailing_slash: bool,
}

/// One search for a path with no empty segment and no dot segment.
struct Search<'a> {
    request: &'a Request<()>,
    path: &'a [u8],
    /// Whether escapes and the trailing slash must be as the route has them.
    is_strict: bool,
}

impl Matcher {
    pub(crate) fn new<'a>(routes: impl IntoIterator<Item = &'a Route>) -> Self {
        let mut root = Self::default();
        for (number, route) in routes.into_iter().enumerate() {
            let node = route.segments.iter().fold(&mut root, |node, segment| match segment {
                Segment::Literal(text) => node.literals.entry(text.clone()).or_default(),
                Segment::Parameter => node.parameter.get_or_insert_default(),
                Segment::Any => node.any.get_or_insert_default(),
            });
            let targets =
                if route.is_exact { &mut node.ending_here } else { &mut node.from_here_on };
            let has_trailing_slash = route.has_trailing_slash();
            targets.push(Target { number, method: route.method.clone(), has_trailing_slash });
        }
        root
    }

    /// The routes that match any reading of the path, for limits.
    #[inline]
    pub(super) fn find_matches(&self, request: &Request<()>) -> Matches {
        let (path, mut matches) = (get_whole_path(request), Matches::new());
        if path::is_normalized(path) {
            let search = Search { request, path, is_strict: false };
            self.walk(&search, path::split_segments(path), 0, &mut matches);
        } else {
            std::hint::cold_path();
            for segments in path::list_readings(path) {
                self.walk_with_empty_segments(request.method(), &segments, &mut matches);
            }
        }
        if matches.len() > 1 {
            matches.sort_unstable();
            matches.dedup();
        }
        matches
    }

    /// Whether some route matches the path as it is spelled, for exemptions.
    #[cfg(feature = "rules-file")]
    pub(crate) fn has_strict_match(&self, request: &Request<()>) -> bool {
        let (path, mut matches) = (get_whole_path(request), Matches::new());
        if path::is_normalized(path) {
            let search = Search { request, path, is_strict: true };
            self.walk(&search, path::split_segments(path), 0, &mut matches);
        }
        if !matches.is_empty() && !path::has_hidden_parent_segment(path) {
            return true;
        }
        // A route for every path needs no reading of it.
        self.from_here_on.iter().any(|target| target.accepts(request.method()))
    }

    fn walk<'a>(
        &self,
        search: &Search<'_>,
        mut rest: impl Iterator<Item = &'a [u8]> + Clone,
        depth: usize,
        matches: &mut Matches,
    ) {
        let Search { request, path, is_strict } = *search;
        add_matches(&self.from_here_on, request.method(), matches);
        let Some(segment) = rest.next() else {
            let targets = self.ending_here.iter();
            let targets = targets
                .filter(|target| !is_strict || target.has_trailing_slash == path.ends_with(b"/"));
            return add_matches(targets, request.method(), matches);
        };

        let literal = self
            .get_literal(segment)
            .filter(|_| !(is_strict && path::has_needless_escape(segment)));
        let parameter = self
            .parameter
            .as_deref()
            .filter(|_| !path::is_routed_by_name(request, path, depth, segment));
        for child in [literal, parameter, self.any.as_deref()].into_iter().flatten() {
            child.walk(search, rest.clone(), depth + 1, matches);
        }
    }

    /// Each empty segment is skipped, as by a proxy or `nest_service`, or fills a parameter, as in
    /// axum's router. All choices advance together, so the time stays linear in `segments`.
    fn walk_with_empty_segments(&self, method: &Method, segments: &[&[u8]], matches: &mut Matches) {
        let mut nodes = vec![self];
        add_matches(&self.from_here_on, method, matches);
        for segment in segments {
            let previous = nodes.clone();
            nodes.retain(|_| segment.is_empty());
            let children = previous.iter().flat_map(|node| {
                [node.get_literal(segment), node.parameter.as_deref(), node.any.as_deref()]
            });
            for child in children.flatten() {
                if !nodes.iter().any(|node| std::ptr::eq(*node, child)) {
                    add_matches(&child.from_here_on, method, matches);
                    nodes.push(child);
                }
            }
        }
        add_matches(nodes.iter().flat_map(|node| &node.ending_here), method, matches);
    }

    #[inline]
    fn get_literal(&self, segment: &[u8]) -> Option<&Self> {
        if segment.contains(&b'%') {
            self.literals.get(&*percent_decode(segment).collect::<Vec<_>>())
        } else {
            self.literals.get(segment)
        }
    }
}

/// The path before any `nest` stripped a prefix.
#[inline]
fn get_whole_path(request: &Request<()>) -> &[u8] {
    request.extensions().get::<OriginalUri>().map_or(request.uri(), |uri| &uri.0).path().as_bytes()
}

#[inline]
fn add_matches<'a>(
    targets: impl IntoIterator<Item = &'a Target>,
    method: &Method,
    matches: &mut Matches,
) {
    for target in targets.into_iter().filter(|target| target.accepts(method)) {
        matches.push(target.number);
    }
}

impl Target {
    #[inline]
    fn accepts(&self, method: &Method) -> bool {
        // Servers answer HEAD by running the GET handler.
        self.method
            .as_ref()
            .is_none_or(|own| own == method || own == Method::GET && method == Method::HEAD)
    }
}
