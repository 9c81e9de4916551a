//! Waiting for all the work in a context without ruining a graph capture there.
//!
//! The calls that are meant for this, `cuCtxSynchronize` and `cuCtxRecordEvent`, ruin every capture
//! in the context. But the driver also waits when it unloads a module, and that holds up nobody.
//! *Loading* one waits too, and holds up every other thread's launches meanwhile. So we keep a stock
//! of empty modules, load them just after we have seen the context idle, and unload one for each wait.
//!
//! If the program queues work that waits for the host in that same instant, the load can deadlock it.
//! So the stock is best filled by [`ContextWait::stock_up`], on the thread that would queue such work.
//! The waits themselves load only when that has not happened for long.
//!
//! NVIDIA promises none of this, so it is checked. Where it fails we free a byte of pinned
//! memory, which is the wait of `cudaFreeHost` and stalls launches as that does.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use once_cell::race::OnceBool;

use super::context::{Context, destroyed};
use super::event::Event;
use super::thread_state::Entered;
use crate::sys::api::types::*;
use crate::sys::api::{self, Api, api};
use crate::sys::sync::now;
use crate::sys::{env, process};
use crate::{Error, Result};

#[repr(align(8))]
struct Image<T: ?Sized>(T);

/// `empty_module.sh` makes it, and says why it is not PTX.
static EMPTY_MODULE: &Image<[u8]> = &Image(*include_bytes!("empty_module.fatbin"));
/// A module takes 2 KiB of the host and nothing of the card, and about 20 µs to load.
const FULL_STOCK: usize = 512;
/// Below this, the program's threads are asked to stock up.
const GOOD_STOCK: usize = 384;
/// Below this, the waits load modules too.
const FAIR_STOCK: usize = 256;
const LOW_STOCK: usize = 16;
/// More loads in a row would leave the program more time to make the card busy.
const ONE_REFILL: usize = 64;
const ONE_TOP_UP: usize = 16;
/// A call that takes longer than this has waited for work.
const QUICK: Duration = Duration::from_micros(300);
/// How many loads may stall the context to refill an empty stock. By the last, the threads that
/// need the freed memory have mostly come to rest, and the others go quickly.
const MOST_STALLS: usize = 3;

/// How often to wait without a module, and how long that may take on an idle card, where 8 ms are usual.
const MOST_GREEN_WAITS: usize = 4;
const QUICK_GREEN_WAIT: Duration = Duration::from_millis(22);

/// A call that is merely slow can pass one check, so the first few unloads are all checked.
const CHECKS: usize = 3;
static CHECKS_PASSED: AtomicUsize = AtomicUsize::new(0);
static WHY_NO_MODULES: OnceLock<String> = OnceLock::new();
/// The driver's error, if one kept the latest wait from using a module. Otherwise 0.
static LATEST_REFUSAL: AtomicI32 = AtomicI32::new(0);
static HAS_WAITED: AtomicBool = AtomicBool::new(false);

/// The host function that the wait is checked against.
const KNOWN_WORK: Duration = Duration::from_millis(5);
/// How much longer than that a checked unload takes on an idle card.
const QUICK_CHECK: Duration = Duration::from_millis(2);
static IS_KNOWN_WORK_PENDING: AtomicBool = AtomicBool::new(false);
static IS_CHECKING: AtomicBool = AtomicBool::new(false);

/// Whether a context may be busy with the check, and so look busier than the program has left it.
pub(crate) fn has_own_work() -> bool {
    IS_CHECKING.load(SeqCst)
}

/// The name of the wait that plain frees use, and why if that is not the first choice.
pub fn plain_wait() -> (&'static str, Option<String>) {
    let refusal = LATEST_REFUSAL.load(SeqCst);
    match WHY_NO_MODULES.get() {
        _ if records_events() => ("context-event", None),
        Some(why) => ("host-free", Some(why.clone())),
        None if refusal != 0 => {
            let why = format!("the latest wait could not use a module: CUDA gave error {refusal}");
            ("host-free", Some(why))
        }
        None if CHECKS_PASSED.load(SeqCst) > 0 => ("module-unload", None),
        None if HAS_WAITED.load(SeqCst) => ("green-context", None),
        None => ("not-needed-yet", None),
    }
}

/// What one thread at a time keeps to wait for one context. The modules go with the context.
#[derive(Default)]
pub(crate) struct ContextWait {
    stock: Vec<Handle>,
    /// `None` before the first wait.
    green_waits_left: Option<usize>,
}

/// How a wait went.
#[derive(Clone, Copy)]
pub(crate) struct Waited {
    /// There was next to nothing to wait for.
    pub was_idle: bool,
    /// The next waits will soon stall launches, so they should be rare.
    pub is_costly: bool,
}

impl ContextWait {
    /// Whether the next wait is one of the first, which have more to do.
    pub fn is_new(&self) -> bool {
        self.green_waits_left != Some(0)
    }

    /// Whether [`ContextWait::stock_up`] has little or nothing to do.
    pub fn is_stocked(&self) -> bool {
        self.stock.len() >= GOOD_STOCK || !may_unload()
    }

    /// Fills the stock, until a load meets work. The caller must be visiting `context`, and have just
    /// seen it idle.
    pub fn stock_up(&mut self, context: &Context) {
        let filled = api().and_then(|api| {
            let _entered = Entered::new(api, context.handle)?;
            self.refill(Calls { api, context }, FULL_STOCK - self.stock.len(), 1)
        });
        _ = filled.inspect_err(note_if_lasting);
    }

    /// Blocks until the work submitted to `context` so far has ended. The caller must be visiting it.
    pub fn wait(&mut self, context: &'static Context) -> Result<Waited> {
        let api = api()?;
        let _entered = Entered::new(api, context.handle)?;
        if records_events() {
            self.green_waits_left = Some(0);
            let wait = || Event::on_context(context)?.map_or(Ok(()), |it| it.wait_inside(api));
            return Ok(Waited { was_idle: is_quick(wait)?, is_costly: false });
        }
        let calls = Calls { api, context };
        if let Some(was_idle) = self.by_green_context(calls) {
            return Ok(self.waited(was_idle));
        }
        let unloaded = if may_unload() { self.by_unloading(calls) } else { Ok(None) };
        let waited = match unloaded.as_ref().inspect_err(|error| note_if_lasting(error)) {
            Ok(&Some(was_idle)) => self.waited(was_idle),
            _ => Waited { was_idle: calls.free_a_byte()?, is_costly: true },
        };
        LATEST_REFUSAL.store(unloaded.err().and_then(|it| it.driver_code()).unwrap_or(0), SeqCst);
        Ok(waited)
    }

    fn waited(&self, was_idle: bool) -> Waited {
        let is_running_out = self.stock.len() < LOW_STOCK && !self.is_new();
        Waited { was_idle, is_costly: is_running_out && !was_idle }
    }

    /// The first waits, until there is a stock. Says whether the context was idle, or `None` if it has
    /// not been waited for.
    fn by_green_context(&mut self, calls: Calls<'_>) -> Option<bool> {
        let most = if calls.context.is_primary() && may_unload() { MOST_GREEN_WAITS } else { 0 };
        let left = self.green_waits_left.replace(0).unwrap_or(most).checked_sub(1)?;
        let start = now();
        calls.waits_for_known_work(|| calls.create_green_context()).ok().filter(|&waits| waits)?;
        HAS_WAITED.store(true, SeqCst);
        let was_idle = now() - start < KNOWN_WORK + QUICK_GREEN_WAIT;
        self.green_waits_left = Some(left);
        if left == 0 {
            // The wait is over, whether or not the stock can be filled.
            let stalls = if was_idle { 1 } else { MOST_STALLS };
            _ = self.refill(calls, ONE_REFILL, stalls).inspect_err(note_if_lasting);
        }
        Some(was_idle)
    }

    fn by_unloading(&mut self, calls: Calls<'_>) -> Result<Option<bool>> {
        if self.stock.is_empty() {
            self.refill(calls, ONE_REFILL, 1)?;
        }
        let start = now();
        let was_idle = if CHECKS_PASSED.load(SeqCst) >= CHECKS {
            self.unload_one(calls)?
        } else if calls.waits_for_known_work(|| self.unload_one(calls).map(drop))? {
            CHECKS_PASSED.fetch_add(1, SeqCst);
            now() - start < KNOWN_WORK + QUICK_CHECK
        } else {
            let why = "this driver unloads a module without waiting for queued work";
            _ = WHY_NO_MODULES.set(why.into());
            return Ok(None);
        };
        if self.stock.is_empty() {
            _ = self.refill(calls, ONE_REFILL, MOST_STALLS);
        } else if was_idle && self.stock.len() + ONE_TOP_UP <= FAIR_STOCK {
            _ = self.refill(calls, ONE_TOP_UP, 1);
        }
        Ok(Some(was_idle))
    }

    /// Loads `count` modules, or fewer if that stalls the context too often.
    fn refill(&mut self, calls: Calls<'_>, count: usize, mut stalls_left: usize) -> Result<()> {
        let wanted = self.stock.len() + count;
        while self.stock.len() < wanted && stalls_left > 0 && !process::is_exiting() {
            let (api, mut module) = (calls.api()?, Handle::NULL);
            let image = EMPTY_MODULE.0.as_ptr().cast();
            // SAFETY: the image states its own length, and the other pointer is to a live local.
            let was_quick =
                is_quick(|| unsafe { api.cuModuleLoadData(&mut module, image) }.check())?;
            // A context's first load has more to do, so its time says nothing.
            stalls_left -= usize::from(!was_quick && !self.stock.is_empty());
            self.stock.push(module);
            self.green_waits_left = Some(0);
        }
        Ok(())
    }

    fn unload_one(&mut self, calls: Calls<'_>) -> Result<bool> {
        let (api, module) = (calls.api()?, self.stock.pop().ok_or_else(destroyed)?);
        // SAFETY: the module is ours, and its context has not ended.
        is_quick(|| unsafe { api.cuModuleUnload(module) }.check())
    }
}

/// Gives modules up if ours does not suit the card or the driver. Any other failure may not happen again.
fn note_if_lasting(error: &Error) {
    if matches!(error.driver_code(), Some(INVALID_IMAGE | NO_BINARY_FOR_CARD)) {
        _ = WHY_NO_MODULES.set(format!("no module can be loaded: {error}"));
    }
}

/// Whether waits unload modules, or are going to.
pub(crate) fn may_unload() -> bool {
    WHY_NO_MODULES.get().is_none() && !records_events()
}

/// Whether the program has asked for CUDA's own wait, which ruins captures and holds up nobody.
fn records_events() -> bool {
    static ON: OnceBool = OnceBool::new();
    // A bad value is reported by the call that loads the driver.
    ON.get_or_init(|| matches!(env::plain_wait(), Ok(Some(true))))
}

fn is_quick(call: impl FnOnce() -> Result<()>) -> Result<bool> {
    let start = now();
    call().map(|()| now() - start < QUICK)
}

/// The driver, for a thread that has entered `context`.
#[derive(Clone, Copy)]
struct Calls<'a> {
    api: &'a Api,
    context: &'a Context,
}

impl<'a> Calls<'a> {
    /// Asked before each call: a program that ends the context without telling us waits for the same
    /// work as we do, and so goes on at the same moment.
    fn api(self) -> Result<&'a Api> {
        if self.context.is_alive()? { Ok(self.api) } else { Err(destroyed()) }
    }

    /// Creating a green context waits for the primary one, with nothing loaded beforehand, and lets other
    /// threads queue work. It serves only until the first loads, because the driver keeps 4 MiB of the card
    /// each time, and the work that is queued meanwhile does not start before the wait has ended.
    fn create_green_context(self) -> Result<()> {
        let (api, card) = (self.api()?, self.context.card().0);
        let (mut whole, mut description, mut green) = Default::default();
        // SAFETY: the pointers are to live locals, and each call gets what the one before it made.
        unsafe {
            api.cuDeviceGetDevResource(card, &mut whole, RESOURCE_MULTIPROCESSORS).check()?;
            api.cuDevResourceGenerateDesc(&mut description, &mut whole, 1).check()?;
            api.cuGreenCtxCreate(&mut green, description, card, GREEN_DEFAULT_STREAM).check()?;
            // It holds on to the primary context, so it is left only if that has certainly ended.
            if matches!(self.context.is_alive(), Ok(false)) {
                return Err(destroyed());
            }
            api::undo(|| api.cuGreenCtxDestroy(green));
        }
        Ok(())
    }

    /// Whether `wait` outlasts a host function that is still running when it begins.
    fn waits_for_known_work(self, wait: impl FnOnce() -> Result<()>) -> Result<bool> {
        extern "system" fn work(_: *mut c_void) {
            std::thread::sleep(KNOWN_WORK);
            IS_KNOWN_WORK_PENDING.store(false, SeqCst);
        }

        let (api, mut stream) = (self.api()?, Handle::NULL);
        // SAFETY: the stream is ours, and the function touches only a static.
        let queued = unsafe {
            api.cuStreamCreate(&mut stream, STREAM_NON_BLOCKING).check()?;
            [&IS_CHECKING, &IS_KNOWN_WORK_PENDING].iter().for_each(|it| it.store(true, SeqCst));
            let queued = api.cuLaunchHostFunc(stream, work, null_mut());
            api::undo(|| api.cuStreamDestroy_v2(stream));
            queued.check()
        };
        let waited = queued.and_then(|()| wait());
        IS_CHECKING.store(false, SeqCst);
        waited.map(|()| !IS_KNOWN_WORK_PENDING.load(SeqCst))
    }

    /// The wait to fall back on. Says whether it was quick.
    fn free_a_byte(self) -> Result<bool> {
        let (api, mut byte) = (self.api()?, null_mut());
        // SAFETY: the pointer is to a live local.
        unsafe { api.cuMemHostAlloc(&mut byte, 1, PORTABLE) }.check()?;
        // SAFETY: the byte is ours, and its context has not ended.
        let free = || unsafe { self.api()?.cuMemFreeHost(byte) }.check();
        is_quick(|| free().or_else(|_: Error| free()))
    }
}
