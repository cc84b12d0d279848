import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { defer, tempDir } from '../../lab/cleanup.ts';
import type { Namespace } from '../../lab/network.ts';
import { tool } from '../../lab/tools.ts';

export const DESKTOP = { width: 1200, height: 800 };
export const PHONE = { width: 360, height: 740 };

/** Headless Chromium inside a namespace, where the agent's loopback is all that it can reach. */
export async function openBrowser({ name }: Namespace) {
  const executablePath = join(tempDir('browser'), 'chromium');
  writeFileSync(executablePath, `#!/bin/sh\nexec ip netns exec ${name} ${tool('chromium')} "$@"\n`, {
    mode: 0o755,
  });
  const browser = await chromium.launch({ executablePath, args: ['--no-proxy-server'] });
  defer(() => browser.close());
  return browser;
}
