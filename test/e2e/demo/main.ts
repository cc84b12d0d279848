/** `npm run demo`: installs what is missing, then runs the demo in a network of its own. */
import { setup as build } from '../../lab/build.ts';
import { installPackages, shortfall } from '../../lab/install.ts';
import { handOverTo, isolated } from '../../lab/privileged.ts';
import { script } from '../../lab/process.ts';
import { DEMO_PACKAGES } from '../../lab/tools.ts';

await installPackages(DEMO_PACKAGES);
const missing = shortfall(DEMO_PACKAGES);
if (missing) {
  console.error(missing);
  process.exit(1);
}

build();
await handOverTo(isolated(script(new URL('demo.ts', import.meta.url))));
