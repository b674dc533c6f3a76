// SPDX-License-Identifier: GPL-2.0

//! The lists of requests that consumers post.

use super::{
    segments,
    ReceiveRequest,
    SendRequest, //
};
use crate::platform::inline::rarely;
use core::marker::PhantomData;
use kernel::prelude::*;
use rdma_bindings as bindings;

/// A place in a consumer's list of requests.
struct Cursor<R> {
    /// The request that an error is blamed on: the last one taken, or else the first.
    blamed: *const R,
    next: *const R,
}

impl<R> Cursor<R> {
    #[inline(always)]
    fn new(first: *const R) -> Self {
        Self {
            blamed: first,
            next: first,
        }
    }

    #[inline(always)]
    fn advance(&mut self, link: impl FnOnce(*const R) -> *const R) -> Option<*const R> {
        if self.next.is_null() {
            return None;
        }
        self.blamed = self.next;
        self.next = link(self.next);
        Some(self.blamed)
    }

    /// Calls `post` with each request that is left, until it fails.
    #[inline(always)]
    fn try_each(
        &mut self,
        link: impl Fn(*const R) -> *const R,
        mut post: impl FnMut(*const R) -> Result,
    ) -> Result {
        let mut request = core::mem::replace(&mut self.next, core::ptr::null());
        while !request.is_null() {
            if let Err(error) = post(request) {
                rarely();
                self.blamed = request;
                return Err(error);
            }
            request = link(request);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `bad` is valid for writing.
    #[inline(always)]
    unsafe fn finish(&self, result: Result, bad: *mut *const R) -> c_int {
        // Success with requests left over would lose them.
        let (error, blamed) = match result {
            Ok(()) if self.next.is_null() => return 0,
            Ok(()) => (ENOMEM, self.next),
            Err(error) => (error, self.blamed),
        };
        // SAFETY: By this function's requirements.
        unsafe { bad.write(blamed) };
        error.to_errno()
    }
}

/// The requests of one call to post. An error is blamed on the one that was taken last.
///
/// # Invariants
///
/// The cursor is in a list whose members meet the invariants of [`SendRequest`].
pub struct SendRequests<'a, P> {
    cursor: Cursor<bindings::ib_send_wr>,
    datagram: bool,
    _list: PhantomData<&'a P>,
}

impl<P> SendRequests<'_, P> {
    /// Runs `post` on a list, and returns what the consumer expects.
    ///
    /// # Safety
    ///
    /// `first` and `bad` are the arguments of a `post_send` callback for a QP of a `P`, and
    /// `datagram` says whether that is a datagram QP.
    #[inline(always)]
    pub(in crate::verbs) unsafe fn post(
        first: *const bindings::ib_send_wr,
        bad: *mut *const bindings::ib_send_wr,
        datagram: bool,
        post: impl FnOnce(&mut SendRequests<'_, P>) -> Result,
    ) -> c_int {
        let mut requests = SendRequests {
            cursor: Cursor::new(first),
            datagram,
            _list: PhantomData,
        };
        let result = post(&mut requests);
        // SAFETY: The core always passes a place for the bad request.
        unsafe { requests.cursor.finish(result, bad) }
    }
}

impl<'a, P> SendRequests<'a, P> {
    /// Calls `post` with each request until it fails. It makes shorter code than iterating does.
    #[inline(always)]
    pub fn try_each(&mut self, mut post: impl FnMut(SendRequest<'a, P>) -> Result) -> Result {
        let datagram = self.datagram;
        self.cursor.try_each(
            // SAFETY: The cursor gives only members of the list.
            |raw| unsafe { (*raw).next },
            #[inline(always)]
            |raw| {
                // INVARIANT: That of `self`.
                post(SendRequest {
                    raw,
                    datagram,
                    _list: PhantomData,
                })
            },
        )
    }
}

impl<'a, P> Iterator for SendRequests<'a, P> {
    type Item = SendRequest<'a, P>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: The cursor gives only members of the list.
        let raw = self.cursor.advance(|raw| unsafe { (*raw).next })?;
        // INVARIANT: That of `self`.
        Some(SendRequest {
            raw,
            datagram: self.datagram,
            _list: PhantomData,
        })
    }
}

/// The requests of one call to post. An error is blamed on the one that was taken last.
///
/// # Invariants
///
/// The cursor is in a list that a consumer is posting during `'a`.
pub struct ReceiveRequests<'a> {
    cursor: Cursor<bindings::ib_recv_wr>,
    _list: PhantomData<&'a ()>,
}

impl ReceiveRequests<'_> {
    /// Runs `post` on a list, and returns what the consumer expects.
    ///
    /// # Safety
    ///
    /// `first` and `bad` are the arguments of a `post_recv` or `post_srq_recv` callback.
    #[inline(always)]
    pub(in crate::verbs) unsafe fn post(
        first: *const bindings::ib_recv_wr,
        bad: *mut *const bindings::ib_recv_wr,
        post: impl FnOnce(&mut ReceiveRequests<'_>) -> Result,
    ) -> c_int {
        let mut requests = ReceiveRequests {
            cursor: Cursor::new(first),
            _list: PhantomData,
        };
        let result = post(&mut requests);
        // SAFETY: The core always passes a place for the bad request.
        unsafe { requests.cursor.finish(result, bad) }
    }
}

impl<'a> ReceiveRequests<'a> {
    /// Calls `post` with each request until it fails. It makes shorter code than iterating does.
    #[inline(always)]
    pub fn try_each(&mut self, mut post: impl FnMut(ReceiveRequest<'a>) -> Result) -> Result {
        self.cursor.try_each(
            // SAFETY: The cursor gives only members of the list.
            |raw| unsafe { (*raw).next },
            #[inline(always)]
            // SAFETY: As above.
            |raw| post(unsafe { Self::read(raw) }),
        )
    }

    /// # Safety
    ///
    /// `raw` is a member of the list.
    #[inline(always)]
    unsafe fn read(raw: *const bindings::ib_recv_wr) -> ReceiveRequest<'a> {
        // SAFETY: A member owns its array. Both members of the union are 64 bits wide.
        unsafe {
            ReceiveRequest {
                id: (*raw).__bindgen_anon_1.wr_id,
                segments: segments((*raw).sg_list, (*raw).num_sge),
            }
        }
    }
}

impl<'a> Iterator for ReceiveRequests<'a> {
    type Item = ReceiveRequest<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: The cursor gives only members of the list.
        unsafe { Some(Self::read(self.cursor.advance(|raw| (*raw).next)?)) }
    }
}

#[kunit_tests(rdma_request)]
mod tests {
    use super::*;

    /// Posts a list with the identifiers 0, 1 and 2. Returns the result and the blamed identifier.
    fn post(driver: impl FnOnce(&mut ReceiveRequests<'_>) -> Result) -> (c_int, Option<u64>) {
        let mut list = [bindings::ib_recv_wr::default(); 3];
        let first = list.as_mut_ptr();
        let mut bad = core::ptr::null();
        // SAFETY: The pointers stay within `list`, which outlives them.
        unsafe {
            for id in 1..3 {
                (*first.add(id)).__bindgen_anon_1.wr_id = id as u64;
                (*first.add(id - 1)).next = first.add(id);
            }
            let result = ReceiveRequests::post(first, &mut bad, driver);
            (result, bad.as_ref().map(|wr| wr.__bindgen_anon_1.wr_id))
        }
    }

    #[test]
    fn whole_list_is_seen_in_order() {
        let in_order = |requests: &mut ReceiveRequests<'_>| {
            let ids = requests.filter(|wr| wr.segments.is_empty()).map(|wr| wr.id);
            ids.eq(0..3).then_some(()).ok_or(EINVAL)
        };
        assert_eq!(post(in_order), (0, None));
    }

    #[test]
    fn error_is_blamed_on_the_last_request_taken() {
        assert_eq!(post(|_| Err(EIO)), (EIO.to_errno(), Some(0)));
        let second_fails = post(|requests| requests.nth(1).map_or(Ok(()), |_| Err(EIO)));
        assert_eq!(second_fails, (EIO.to_errno(), Some(1)));
        let third_fails = post(|all| all.try_each(|wr| (wr.id < 2).then_some(()).ok_or(EIO)));
        assert_eq!(third_fails, (EIO.to_errno(), Some(2)));
    }

    #[test]
    fn requests_left_over_are_not_lost() {
        let takes_two = post(|requests| requests.nth(1).map(drop).ok_or(EIO));
        assert_eq!(takes_two, (ENOMEM.to_errno(), Some(2)));
    }
}
