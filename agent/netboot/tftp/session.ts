/** One request on its own socket, from the first answer to the last ACK. */
import { openChannel, type Route } from '../../lib/linux/datagrams.ts';
import type { Poller } from '../../lib/linux/poller.ts';
import type { ConnectionSlot } from '../connection-slots.ts';
import { type Content, openContent } from '../content.ts';
import type { BootFile } from '../contract.ts';
import type { BlockCache, SendBlocks } from './blocks.ts';
import { ackedBlock, decode, encode, ErrorCode, type Options } from './codec.ts';
import { negotiate } from './request.ts';
import { startTransfer, type Transfer, type TransferParts } from './transfer.ts';

export type Ending =
  | { outcome: 'completed'; bytes: number }
  | { outcome: 'probed' | 'aborted' | 'timed-out' | 'evicted' }
  | { outcome: 'failed'; error: unknown };

export interface SessionParts {
  poller: Poller;
  blocks: BlockCache;
  route: Route;
  file: BootFile;
  options: Options;
  mtu: number;
  /** Called once, and never before `openSession` has returned. */
  ended: (ending: Ending) => void;
}

export interface Session extends ConnectionSlot {
  /** Takes in what the client has sent and the poller has not yet reached. */
  catchUp(): void;
  askedAgain(): void;
  /** Sends again, or gives up, if it is time to. */
  tick(nowMs: number): void;
}

const MAX_CATCH_UP = 32;

/** Throws, and leaves nothing open, if the first answer cannot be sent. */
export function openSession({ poller, blocks, route, file, options, mtu, ended }: SessionParts): Session {
  let content: Content | undefined;
  let transfer: Transfer;
  let open = true;

  const close = (): void => {
    open = false;
    channel.close();
    content?.close();
  };
  const end = (ending: Ending, message?: string): void => {
    if (!open) return;
    if (message) channel.send(encode({ kind: 'error', code: ErrorCode.other, message }));
    close();
    ended(ending);
  };
  const fail = (error: unknown): void => end({ outcome: 'failed', error }, CANNOT_SERVE);
  // UEFI asks for the size, declines the options, and asks again.
  const abandoned = (): void => end({ outcome: transfer.progress.acked < 0 ? 'probed' : 'aborted' });

  const channel = openChannel(poller, route, {
    refused: abandoned,
    datagram(bytes, length) {
      const block = ackedBlock(bytes, length);
      try {
        if (block === undefined) {
          if (decode(bytes.subarray(0, length))?.kind === 'error') abandoned();
        } else if (transfer.acknowledge(block, performance.now())) {
          end({ outcome: 'completed', bytes: content?.size ?? 0 });
        }
      } catch (error) {
        fail(error);
      }
    },
  });

  /** Holds blocks back while the delivery waits for a shared commit, and then sends what is due. */
  function gated(send: SendBlocks): Pick<TransferParts, 'sendBlocks' | 'beforeLastByte'> {
    const { share } = file;
    if (!share) return { sendBlocks: send, beforeLastByte: () => file.beforeLastByte() };
    let heldUpTo: number | undefined;
    return {
      sendBlocks: (first, last) => (heldUpTo === undefined ? send(first, last) : void (heldUpTo = last)),
      beforeLastByte() {
        heldUpTo = 0;
        share(() => open && file.beforeLastByte())
          .then(() => {
            const [first, last] = [transfer.progress.acked + 1, heldUpTo ?? 0];
            heldUpTo = undefined;
            if (open && first <= last) send(first, last);
          })
          .catch(fail);
      },
    };
  }

  try {
    content = openContent(file.content);
    const terms = negotiate(options, content.size, mtu);
    transfer = startTransfer(
      {
        fileBytes: content.size,
        terms,
        sendOptions: () => channel.send(encode({ kind: 'optionAck', options: terms.accepted })),
        ...gated(blocks.sender(content, terms.blockBytes, channel)),
      },
      performance.now(),
    );
  } catch (error) {
    close();
    throw error;
  }

  const catchUp = (): void => {
    for (let count = 0; open && count < MAX_CATCH_UP && channel.read(); count++);
  };
  return {
    client: route.client,
    get activeAtMs() {
      return transfer.progress.activeAtMs;
    },
    get busy() {
      return transfer.progress.answered;
    },
    evict: () => end({ outcome: 'evicted' }),
    catchUp,
    askedAgain: () => transfer.askedAgain(performance.now()),
    tick(nowMs) {
      // When it is the agent that was slow, the ACK is here already.
      if (nowMs >= transfer.progress.dueAtMs) catchUp();
      if (!open || nowMs < transfer.progress.dueAtMs) return;
      try {
        if (!transfer.timeOut(nowMs)) end({ outcome: 'timed-out' });
      } catch (error) {
        fail(error);
      }
    },
  };
}

export const CANNOT_SERVE = "the file cannot be served now; see the agent's log";

/** Answers a request with an error, which nobody acknowledges. */
export function sendError(poller: Poller, route: Route, code: number, message: string): void {
  const channel = openChannel(poller, route, { datagram() {}, refused() {} });
  channel.send(encode({ kind: 'error', code, message }));
  channel.close();
}
