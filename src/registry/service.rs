//! Matches an HTTP request to its rules, and passes them to the coordinator.

use std::future::poll_fn;

use http::Request;

use super::Registry;
use crate::admission::Call;
use crate::coordinator::{Coordinator, MatchedRule, Step, admit_alone};
use crate::layer::{Admit, Decision, DeferredBackend, MaybeReady, QuotaHeaders};
use crate::time::Nanos;

impl DeferredBackend for Registry {}

impl<B> Admit<Request<B>> for Registry {
    #[inline]
    fn admit(&self, request: Request<B>, _: Call, needs_quotas: bool) -> (Request<B>, MaybeReady) {
        let (head, body) = request.into_parts();
        let head = Request::from_parts(head, ());
        let decision = self.decide(&head, needs_quotas, 0);
        (head.map(|()| body), decision)
    }
}

impl Registry {
    /// Decides a request that has already `waited` that long.
    fn decide(&self, request: &Request<()>, needs_quotas: bool, waited: Nanos) -> MaybeReady {
        loop {
            let table = self.0.table.load();
            let (style, matches) = (table.quota_headers, table.matcher.find_matches(request));
            let needs_quotas = needs_quotas || style.is_some();
            let entries = || matches.iter().map(|&index| &table.entries[index]);
            let mut coordinator = Coordinator::new();
            for entry in entries() {
                let (limiter, (call, max_wait)) = (entry.limiter(), entry.extract_call(request));
                let remote = entry.reserve_remote(call, needs_quotas);
                if matches.len() == 1
                    && remote.is_none()
                    && let Some(result) = admit_alone(limiter, &call, max_wait)
                {
                    let quotas = needs_quotas.then(|| limiter.quotas(call));
                    return MaybeReady::Ready(Decision::new(result, quotas, style));
                }
                coordinator.rules.push(MatchedRule::new(limiter, call, max_wait, remote));
            }
            match coordinator.advance(waited) {
                Step::Decided(result) => {
                    let quotas = needs_quotas.then(|| coordinator.take_quotas());
                    return MaybeReady::Ready(Decision::new(result, quotas, style));
                }
                // Either the table has been replaced, or the reload has yet to reach these limiters.
                Step::Stale => entries().for_each(|entry| entry.activate()),
                Step::Pending => {
                    // A retry needs the request, which is too costly to clone where only stores decide.
                    coordinator.can_retry = coordinator.is_queued()
                        || entries().any(|entry| entry.is_store_up() == Some(false));
                    let request = coordinator.can_retry.then(|| Box::new(request.clone()));
                    let future =
                        self.wait(coordinator.into_owned(), request, needs_quotas, style, waited);
                    return MaybeReady::Pending(Box::pin(future));
                }
            }
        }
    }

    fn wait(
        &self,
        mut coordinator: Coordinator<'static>,
        request: Option<Box<Request<()>>>,
        needs_quotas: bool,
        style: Option<QuotaHeaders>,
        waited: Nanos,
    ) -> impl Future<Output = Decision> + use<> {
        let retry = request
            .map(|request| (self.clone(), request, self.0.clock.now().saturating_sub(waited)));
        async move {
            loop {
                poll_fn(|cx| coordinator.poll(cx)).await;
                let waited = retry.as_ref().map_or(0, |(registry, _, arrival)| {
                    registry.0.clock.now().saturating_sub(*arrival)
                });
                match (coordinator.advance(waited), &retry) {
                    (Step::Decided(result), _) => {
                        return Decision::new(
                            result,
                            needs_quotas.then(|| coordinator.take_quotas()),
                            style,
                        );
                    }
                    (Step::Stale, Some((registry, request, _))) => {
                        coordinator.rules.clear();
                        return match registry.decide(request, needs_quotas, waited) {
                            MaybeReady::Ready(decision) => decision,
                            MaybeReady::Pending(future) => future.await,
                        };
                    }
                    _ => {}
                }
            }
        }
    }
}
