/** Prints the latency of each DHCP answer, in milliseconds, for five minutes at most. */
import { keepAsking } from './ask.ts';

await keepAsking(10, (latencyMs) => console.log(latencyMs));
setTimeout(() => process.exit(), 300_000);
