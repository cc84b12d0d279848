/** The sending side of one read (RFC 1350, RFC 7440). It does no I/O and reads no clock. */
import type { SendBlocks } from './blocks.ts';
import type { Terms } from './request.ts';

export interface TransferParts {
  fileBytes: number;
  terms: Terms;
  sendOptions: () => void;
  sendBlocks: SendBlocks;
  beforeLastByte: () => void;
}

/** Its methods throw what the parts throw, and the transfer is then over. */
export interface Transfer {
  readonly progress: {
    /** The highest block acknowledged, without wrapping. The options count as block 0. */
    acked: number;
    answered: boolean;
    /** When the client last acknowledged something new, or else asked. */
    activeAtMs: number;
    /** When to call `timeOut`. */
    dueAtMs: number;
  };
  /** True once the whole file is acknowledged. */
  acknowledge(block: number, nowMs: number): boolean;
  /** Sends the window again. False if the client has been silent for too long. */
  timeOut(nowMs: number): boolean;
  /** The request came again, so the first answer may be lost. */
  askedAgain(nowMs: number): void;
}

const GIVE_UP_MS = 30_000;
/** GRUB opens the initrd, and stops acknowledging until the kernel has unpacked itself and asks for it. */
const GIVE_UP_BEGUN_MS = 300_000;
/** How long a silent client gets quick repeats. */
const QUICK_MS = 3000;
/** A request that comes again this soon was sent before its answer could arrive. */
const CROSSING_MS = 100;

export function startTransfer(parts: TransferParts, startMs: number): Transfer {
  const { fileBytes, terms } = parts;
  // A file that fills its last block is ended by an empty one, so these two can differ.
  const finalBlock = Math.floor(fileBytes / terms.blockBytes) + 1;
  const lastByteBlock = Math.max(1, Math.ceil(fileBytes / terms.blockBytes));
  // atftp aborts at a second OACK, and answers only the first repeat of a block while each one restarts its
  // timer. So after the options, and once quick repeats have failed, the client's timer gets to run out first.
  const quietMs = 1.2 * terms.timeoutMs;
  const timer = roundTrip();
  const progress = {
    acked: terms.accepted.size > 0 ? -1 : 0,
    answered: false,
    activeAtMs: startMs,
    dueAtMs: 0,
  };
  const flight = { highest: progress.acked, sentAtMs: startMs, repeated: false };

  const sendFrom = (first: number, nowMs: number): void => {
    const last = first === 0 ? 0 : Math.min(finalBlock, progress.acked + terms.windowBlocks);
    if (flight.highest < lastByteBlock && last >= lastByteBlock) parts.beforeLastByte();
    if (first === 0) parts.sendOptions();
    else if (first <= last) parts.sendBlocks(first, last);
    flight.repeated = first <= flight.highest || first > last;
    flight.highest = last;
    flight.sentAtMs = nowMs;
    progress.dueAtMs = nowMs + (first === 0 ? quietMs : timer.waitMs());
  };

  sendFrom(progress.acked + 1, startMs);
  return {
    progress,
    acknowledge(block, nowMs) {
      const acked = progress.acked + ((block - progress.acked) & 0xffff);
      // Answering a repeated ACK would double all that follows: the Sorcerer's Apprentice (RFC 1123, 4.2.3.1).
      if (acked === progress.acked || acked > flight.highest) return false;
      // The options' ACK may be a repeat on the client's own timer, which says nothing of the round trip.
      if (acked > 0) timer.answered(nowMs - flight.sentAtMs, acked === flight.highest && !flight.repeated);
      progress.acked = acked;
      progress.answered = true;
      progress.activeAtMs = nowMs;
      if (acked === finalBlock) return true;
      // An ACK from inside the window reports a gap. But after a repeat it may only be the echo of a block
      // that came twice, with the rest on its way, and going back would keep the echoes coming.
      sendFrom((flight.repeated ? flight.highest : acked) + 1, nowMs);
      return false;
    },
    timeOut(nowMs) {
      const silentMs = nowMs - progress.activeAtMs;
      if (silentMs > Math.max(progress.acked > 0 ? GIVE_UP_BEGUN_MS : GIVE_UP_MS, 3 * quietMs)) return false;
      if (progress.acked >= 0) timer.backOff();
      sendFrom(progress.acked + 1, nowMs);
      if (silentMs > QUICK_MS) progress.dueAtMs = nowMs + quietMs;
      return true;
    },
    askedAgain(nowMs) {
      if (!progress.answered && nowMs - flight.sentAtMs > CROSSING_MS) progress.dueAtMs = nowMs;
    },
  };
}

/** How long to wait for an ACK, from the round trips seen so far (RFC 6298). */
interface RoundTrip {
  waitMs(): number;
  /** An ACK does not say which copy it answers, so after a repeat the time is not exact, but the least possible. */
  answered(elapsedMs: number, exact: boolean): void;
  backOff(): void;
}

const FIRST_WAIT_MS = 200;
/** Firmware polls its NIC, and may do so only on a timer's tick. */
const MIN_WAIT_MS = 20;
const MAX_WAIT_MS = 1000;
/** Less than TCP's 2. Behind a full queue most repeats are lost, and a client that is tried rarely starves. */
const BACK_OFF = 1.25;

function roundTrip(): RoundTrip {
  let [meanMs, deviationMs, waitMs] = [-1, 0, FIRST_WAIT_MS];
  return {
    waitMs: () => waitMs,
    answered(elapsedMs, exact) {
      if (meanMs < 0) {
        if (!exact) return;
        [meanMs, deviationMs] = [elapsedMs, elapsedMs / 2];
      }
      if (exact || elapsedMs > meanMs) {
        deviationMs += (Math.abs(meanMs - elapsedMs) - deviationMs) / 4;
        meanMs += (elapsedMs - meanMs) / 8;
      }
      const estimateMs = meanMs + Math.max(MIN_WAIT_MS, 4 * deviationMs);
      // Karn's rule would keep the whole back-off, but under steady loss no time is ever exact.
      const keptMs = exact ? 0 : Math.min(waitMs, 2 * estimateMs);
      waitMs = Math.min(MAX_WAIT_MS, Math.max(estimateMs, keptMs));
    },
    backOff: () => void (waitMs = Math.min(MAX_WAIT_MS, waitMs * BACK_OFF)),
  };
}
