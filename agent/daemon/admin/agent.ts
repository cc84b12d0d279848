import type { Site } from '../../site/site.ts';
import type { Database } from '../../site/store/database.ts';
import type { Counters } from './counters.ts';

/** The running agent, as the control socket and the admin port see it. */
export interface RunningAgent {
  site: Site;
  db: Database;
  counters: Counters;
  parts(): { name: string; ready: boolean; restarts: number; error?: string }[];
  /** True while the boot services listen. */
  ready(): boolean;
}
