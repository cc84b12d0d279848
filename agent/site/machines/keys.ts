import { createHmac } from 'node:crypto';
import type { BootstrapToken } from '../render/join-token.ts';

export interface Keys {
  /** In the machine's URLs. */
  token: string;
  join: BootstrapToken;
}

/** Derived, not stored: a plan of a thousand machines costs no writes, and each install still has its own. */
export function deriveKeys(siteKey: string, seed: string): Keys {
  const bytes = createHmac('sha512', siteKey).update(seed).digest();
  const base36 = BigInt(`0x${bytes.toString('hex', 16, 48)}`).toString(36);
  return {
    token: bytes.toString('hex', 0, 16),
    join: { id: base36.slice(-6), secret: base36.slice(-22, -6) },
  };
}
