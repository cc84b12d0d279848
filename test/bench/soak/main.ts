/** `npm run soak [MINUTES]`: builds the agent, then runs the soak in a network of its own. */
import { setup as build } from '../../lab/build.ts';
import { handOverTo, isolated } from '../../lab/privileged.ts';
import { script } from '../../lab/process.ts';

build();
await handOverTo(isolated(script(new URL('soak.ts', import.meta.url), ...process.argv.slice(2))));
