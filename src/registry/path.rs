//! How a request's path can be read.

use axum::extract::{MatchedPath, NestedPath};
use http::Request;
use percent_encoding::percent_decode;

use super::route::segments;

/// The segments that are not empty. Splitting bytes is much faster than splitting text.
#[inline]
pub(super) fn split_segments(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    path.split(|&byte| byte == b'/').filter(|segment| !segment.is_empty())
}

/// Whether `path` has no doubled slash and no dot segment.
#[inline]
pub(super) fn is_normalized(path: &[u8]) -> bool {
    let is_suspect = |pair: &[u8; 2]| matches!(pair, [b'/', b'/' | b'.' | b'%']);
    let is_dot_segment = |segment| decodes_to(segment, b".") || decodes_to(segment, b"..");
    !path.array_windows().any(is_suspect)
        || !(path.array_windows().any(|pair| pair == b"//")
            || split_segments(path).any(is_dot_segment))
}

fn decodes_to(segment: &[u8], expected: &[u8]) -> bool {
    percent_decode(segment).eq(expected.iter().copied())
}

/// The segments of `path` as it is, after RFC 3986 has removed its dot segments, and after the same
/// with slashes merged first, as nginx does.
pub(super) fn list_readings(path: &[u8]) -> Vec<Vec<&[u8]>> {
    let trimmed = path.strip_suffix(b"/").unwrap_or(path);
    let raw = trimmed.split(|&byte| byte == b'/').skip(1);
    let mut readings = vec![raw.clone().collect(), remove_dot_segments(raw)];
    readings.dedup();
    if readings.len() > 1 {
        readings.push(remove_dot_segments(split_segments(path)));
    }
    readings
}

fn remove_dot_segments<'a>(segments: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    let mut kept = Vec::new();
    for segment in segments {
        if decodes_to(segment, b"..") {
            kept.pop();
        } else if !decodes_to(segment, b".") {
            kept.push(segment);
        }
    }
    kept
}

/// Whether some server finds a `..` segment in `path`: one that decodes `%2F` before it splits, or
/// splits at backslashes, or drops `;parameters`.
#[cfg(feature = "rules-file")]
pub(super) fn has_hidden_parent_segment(path: &[u8]) -> bool {
    let decoded = std::borrow::Cow::from(percent_decode(path));
    decoded.split(|byte| matches!(byte, b'/' | b'\\' | b';')).any(|part| part == b"..")
}

/// Whether `segment` escapes a character that a path can hold as it is. A router that compares
/// undecoded text, as axum's does, sends such a request to another handler.
pub(super) fn has_needless_escape(segment: &[u8]) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@".contains(&byte);
    let mut escapes = segment.array_windows::<3>().filter(|escape| escape[0] == b'%');
    escapes.any(|escape| percent_decode(escape).all(is_plain))
}

/// Whether axum matched `segment`, at index `depth` of a normalized `path`, to a literal of a route.
pub(super) fn is_routed_by_name(
    request: &Request<()>,
    path: &[u8],
    depth: usize,
    segment: &[u8],
) -> bool {
    let Some(template) = request.extensions().get::<MatchedPath>() else { return false };
    let template = segments(template.as_str());
    let is_segment = |literal: &str| literal.as_bytes() == segment && !literal.contains('{');
    if !template.clone().any(is_segment) {
        return false;
    }

    let (template_length, path_length) = (template.clone().count(), split_segments(path).count());
    let is_wildcard = |segment: &str| segment.contains("{*");
    let mut before_last = template.clone().take(template_length - 1);
    let index = if template_length <= path_length && !before_last.any(is_wildcard) {
        Some(depth)
    } else {
        // A router that is mounted by `route` matches the same segments again, and axum appends its
        // template to the outer one. Only the end then lines up, as far back as the nest prefixes.
        let prefix = request.extensions().get::<NestedPath>().map_or("", NestedPath::as_str);
        let is_aligned =
            depth >= segments(prefix).count() && !template.clone().last().is_some_and(is_wildcard);
        (template_length + depth).checked_sub(path_length).filter(|_| is_aligned)
    };
    index.and_then(|index| template.clone().nth(index)).is_some_and(is_segment)
}
