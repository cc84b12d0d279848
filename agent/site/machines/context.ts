import type { Asset, StoredFile } from '../../api/asset.ts';
import type { Link } from '../../api/link.ts';
import type { BootClient } from '../../api/machine.ts';
import type { NetworkFacts } from '../render/facts.ts';
import type { Situation } from './decision.ts';
import type { Discovery } from './discovery.ts';
import type { LifeCycle } from './life-cycle.ts';
import type { Stalls } from './stalls.ts';
import type { Timeline } from './timeline.ts';

/** What `boot/` needs from the rest of the agent. */
export interface Surroundings {
  file(asset: Asset, subpath?: string): StoredFile | undefined;
  systemIpxe(arch: 'amd64' | 'arm64', firmware: BootClient['firmware']): Asset | undefined;
  networkFacts(link: Link): NetworkFacts;
}

export interface BootContext extends Situation, Surroundings {
  siteKey: string;
  lifeCycle: LifeCycle;
  timeline: Timeline;
  stalls: Stalls;
  discovery: Discovery;
}
